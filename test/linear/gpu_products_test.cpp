// Each of the GPU's products and decoders, at the edges of its tiles.
#include <fmt/format.h>

#include <algorithm>

#include "gemm/host_packing.hpp"
#include "linear/support.hpp"
#include "support/input_errors.hpp"

namespace nibblebench::test::layers {
namespace {

using linear::Layer;
using linear::parse_recipe;
using linear::Problem;

void check_workload(Device& device, const Problem& problem, const Workload& workload) {
  const Check check = verify(device, workload);
  INFO(describe(problem) << " " << workload.label << ": " << check.worst << ", error " << check.error);
  CHECK(check.passed());
}

void check_config(Device& device, const Problem& problem, const Config& config = {}) {
  check_workload(device, problem, workload_of(device, problem, make_inputs(device, problem), config));
}

void check_every_config(Device& device, const Problem& problem) {
  const linear::Inputs inputs = make_inputs(device, problem);
  for (const Config& config : configs(device.info(), problem)) {
    check_workload(device, problem, workload_of(device, problem, inputs, config));
  }
}

void require_hopper() {
  if (!gpu().info().use_hopper()) SKIP("needs Hopper");
}

// The workload, writing a y whose rows have this stride.
void check_with_stride(const Problem& problem, const Config& config, std::int64_t stride) {
  Workload workload = workload_of(gpu(), problem, make_inputs(gpu(), problem), config);
  workload.operands[kY].tensor.stride = stride;
  CAPTURE(stride);
  check_workload(gpu(), problem, workload);
}

}  // namespace

TEST_CASE("a GPU decodes every width in every kind of group", "[linear][cuda]") {
  for (int bits = 1; bits <= 8; ++bits) {
    for (const int group : {1, 8, 15, 16, 32, 48, 64, 200, 384}) {
      const DType dtype = (bits + group / 32) % 2 == 0 ? DType::bf16 : DType::f16;
      const std::int64_t k = 400;
      for (const std::string& name :
           {fmt::format("uintx-{}-{}", bits, group), fmt::format("uintx-{}-{}-hqq", bits, group),
            fmt::format("int8_dynamic_activation_intx_weight-{}-{}-True", bits, group)}) {
        const Problem problem{parse_recipe(name), 9, k, 72, dtype};
        check_config(gpu(), problem);
        if (group == 48 || group == 64) check_config(portable_gpu(), problem);
      }
    }
  }
}

TEST_CASE("a GPU's decoders are right in every tiling", "[linear][cuda]") {
  for (const char* name : {"int8wo", "fp6", "uintx-3-32", "uintx-5-16", "int8dq", "int8adq-int4w-symm", "marlin-qqq",
                           "float8dq-row", "int8_dynamic_activation_intx_weight-4-32-False", "float8dq-block",
                           "mxfp4wo", "nvfp4wo", "float8dq-mxfp4w", "int4wo-32-symm"}) {
    check_every_config(gpu(), {parse_recipe(name), 13, 1408, 200, DType::f16});
    check_every_config(gpu(), {parse_recipe(name), 130, 384, 8600, DType::bf16, Layer::ln_linear_sigmoid});
  }
}

PATH_TEST_CASE("4-bit intx weights take one f16 term where their scales allow it, in the same room", "[linear]") {
  for (const char* name :
       {"int8_dynamic_activation_intx_weight-4-32-False", "int8_dynamic_activation_intx_weight-4-128-True"}) {
    std::vector<std::size_t> sizes;
    for (const auto& [deviation, quick] : {std::pair{0.02F, true}, {2.0F, true}, {1e-6F, false}, {500.0F, false}}) {
      CAPTURE(name, deviation);
      const Tensor w = cpu().random(DType::bf16, 72, 400, 2, {0, deviation});
      const linear::Recipe recipe = parse_recipe(name);
      const HostPacking packing = pack_for_gpu(view_of(compress(cpu(), w, recipe)), recipe.activations);
      CHECK((packing.layout.number_type() == DType::f16) == quick);
      sizes.push_back(gemm::packed_bytes(packing.layout));
      for (const std::int64_t m : {3, 300}) {
        const Problem problem{recipe, m, 400, 72};
        check_workload(device, problem, workload_of(device, problem, make_inputs(device, problem, {}, w)));
      }
    }
    CHECK(std::ranges::min(sizes) == std::ranges::max(sizes));
  }
}

TEST_CASE("fp8 and int8 products stage their outputs in the ring, over several tiles", "[linear][cuda]") {
  require_hopper();
  for (const char* name : {"int8dq", "float8dq-row", "float8dq-block", "float8dq-mxfp4w"}) {
    for (const char* config : {"persistent-128x128-stages3-direct", "balanced-128x128-stages2-direct"}) {
      check_config(gpu(), {parse_recipe(name), 700, 1408, 9000}, config);
    }
  }
}

TEST_CASE("int8 and fp8 weights in panels serve any token count", "[linear][cuda]") {
  require_hopper();
  for (const char* name : {"int8dq", "float8dq-tensor", "float8dq-row", "float8dq-block"}) {
    for (const std::int64_t m : {1, 70, 2100}) check_config(gpu(), {parse_recipe(name), m, 1100, 4200}, "panels");
  }
  const auto prepare_with = [](const char* name, const Config& config) {
    const Problem problem{parse_recipe(name), 1, 512, 64};
    return prepare(gpu(), problem, make_inputs(gpu(), problem).weights, config);
  };
  CHECK(prepare_with("int8dq", "panels").config.starts_with("panels-"));
  CHECK_REJECTED(prepare_with("int8dq", "panels-gemv-32x8"), "cannot read");
  CHECK_REJECTED(prepare_with("int4wo-128", "panels"), "no packing in panels");
}

TEST_CASE("recipes that decode to 16 bits are right in tiles of 256 tokens", "[linear][cuda]") {
  require_hopper();
  for (const char* name :
       {"int8wo", "float8wo", "fp6", "uintx-1-32", "uintx-2-64", "uintx-3-32", "uintx-3-64-hqq", "int4wo-32",
        "int4wo-128-hqq", "marlin", "mxfp4wo", "nvfp4wo", "int8_dynamic_activation_intx_weight-4-32-False",
        "int8_dynamic_activation_intx_weight-4-32-True"}) {
    for (const DType dtype : {DType::f16, DType::bf16}) {
      for (const char* config : {"persistent-128x256-stages2", "balanced-128x256-stages2-direct"}) {
        check_config(gpu(), {parse_recipe(name), 300, 1408, 1100, dtype, Layer::ln_linear_sigmoid}, config);
      }
    }
  }
}

TEST_CASE("a tile that reaches past the last channel ignores what earlier kernels left in shared memory",
          "[linear][cuda]") {
  for (Device* device : {&gpu(), &portable_gpu()}) {
    // Leaves weights and inputs, which look like any bits, all over every SM's shared memory.
    const Problem large{parse_recipe("int8wo"), 128, 2048, 32768};
    const Rotation litter(*device, workload_of(*device, large, make_inputs(*device, large)));
    for (const linear::Recipe& recipe :
         {parse_recipe("uintx-4-20"), parse_recipe("int8dq", linear::Sparsity::two_of_four)}) {
      const Problem problem{recipe, 1, 120, 78};
      const linear::Inputs inputs = make_inputs(*device, problem);
      for (const Config& config : configs(device->info(), problem)) {
        const Rotation rotation(*device, workload_of(*device, problem, inputs, config));
        litter.workload().launch(litter[0], device->stream());
        rotation.workload().launch(rotation[0], device->stream());
        INFO(recipe.name << " " << config);
        CHECK(rotation.workload().check(rotation[0]).passed());
      }
    }
  }
}

TEST_CASE("narrow bf16 weights are right whether or not their zeros fold into shifts", "[linear][cuda]") {
  for (const char* name : {"uintx-1-32", "uintx-2-64", "uintx-3-128", "uintx-4-32", "int4wo-32", "marlin"}) {
    // The largest have scales that the folded decoder cannot hold, and the weights of one sign shifts.
    for (const Normal spread : {Normal{0, 0.02F}, Normal{0, 300}, Normal{5, 0.02F}}) {
      const Problem problem{parse_recipe(name), 20, 384, 130};
      const Tensor w = gpu().random(problem.dtype, problem.n, problem.k, 1, spread);
      check_workload(gpu(), problem, workload_of(gpu(), problem, make_inputs(gpu(), problem, {}, w)));
    }
  }
}

TEST_CASE("the wide kernel is right at the edges of its tiles and its ring", "[linear][cuda]") {
  require_hopper();
  const Config wide = "wide-256x256";
  for (const char* name : {"int8dq", "float8dq-tensor", "float8dq-row"}) {
    const linear::Recipe recipe = parse_recipe(name);
    check_config(gpu(), {recipe, 1, 1, 1, DType::f16}, wide);
    check_config(gpu(), {recipe, 129, 513, 257, DType::bf16, Layer::ln_linear_sigmoid}, wide);
    check_config(gpu(), {recipe, 256, 1152, 264, DType::f16, Layer::ln_linear_sigmoid, false}, wide);
    check_config(gpu(), {recipe, 1300, 136, 3080, DType::bf16}, wide);  // more tiles than pairs of SMs
    check_config(gpu(), {recipe, 200, 28672, 256, DType::f16}, wide);   // too long for the fp8 tensor cores' own sums
    for (const std::int64_t stride : {257, 264}) check_with_stride({recipe, 70, 256, 256}, wide, stride);
  }
}

TEST_CASE("fp8 products take any shape and any y, by cuBLASLt where it can", "[linear][cuda]") {
  require_hopper();
  for (const char* name : {"float8dq-tensor", "float8dq-row", "float8dq-block"}) {
    const linear::Recipe recipe = parse_recipe(name);
    for (const bool bias : {false, true}) {
      check_config(gpu(), {.recipe = recipe, .m = 132, .k = 1031, .n = 400, .bias = bias},
                   bias && recipe.weights.group > 0 ? "" : "cublaslt");
    }
    check_config(gpu(), {recipe, 33, 1, 1, DType::f16});
    check_config(gpu(), {recipe, 101, 1031, 95, DType::bf16, Layer::ln_linear_sigmoid});
    check_config(gpu(), {recipe, 1100, 64, 48, DType::f16});  // more tokens than partial maxima
    for (const std::int64_t stride : {65, 72, 80}) check_with_stride({recipe, 40, 256, 64}, {}, stride);
  }
}

TEST_CASE("a GPU normalizes and quantizes rows that its registers cannot hold", "[linear][cuda]") {
  for (const char* name : {"baseline", "int8wo", "int8dq", "float8dq-tensor"}) {
    for (const std::int64_t k : {16384, 16385, 40001}) {
      check_config(gpu(), {parse_recipe(name), 3, k, 8, DType::bf16, Layer::ln_linear_sigmoid, k % 2 == 1});
    }
  }
}

TEST_CASE("sparse weights are right in every tiling and at the edges of their tiles", "[linear][cuda]") {
  for (Device* device : {&gpu(), &portable_gpu()}) {
    for (const char* name : {"baseline", "marlin", "int8dq", "float8dq-row"}) {
      check_every_config(*device, {parse_recipe(name, linear::Sparsity::two_of_four), 13, 1408, 200, DType::f16});
      check_every_config(*device, {parse_recipe(name, linear::Sparsity::two_of_four), 130, 384, 8600, DType::bf16,
                                   Layer::ln_linear_sigmoid});
      check_config(*device, {parse_recipe(name, linear::Sparsity::two_of_four), 300, 8192, 1024, DType::bf16});
    }
    for (const std::int64_t m : {1, 16, 17, 65, 513}) {
      check_every_config(*device, {parse_recipe("baseline", linear::Sparsity::block), m, 5001, 4500,
                                   m % 2 == 0 ? DType::f16 : DType::bf16});
    }
  }
}

}  // namespace nibblebench::test::layers
