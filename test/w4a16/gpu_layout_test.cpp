// The GPU's packing and config choice, which need no GPU; and on one, the kernels that the rule seldom picks.
#include <algorithm>
#include <cmath>
#include <functional>

#include "gemm/host_packing.hpp"
#include "nibblebench/gemm/cuda/packing.hpp"
#include "w4a16/support.hpp"

namespace nibblebench::test {
namespace {

using w4a16::Problem;

HostPacking packed(const Int4Weights& weights) { return pack_for_gpu(quant::as_quantized(view_of(weights))); }

Int4Weights with_scales(DType dtype, float small, float large) {
  Int4Weights weights = make_inputs(cpu(), Problem{1, 256, 4, dtype, 128, ZeroPoint::symmetric}).weights;
  weights.scales = tabulate(cpu(), dtype, 4, 2, [&](auto /*n*/, auto group) { return group == 0 ? small : large; });
  return weights;
}

}  // namespace

TEST_CASE("symmetric weights are packed with no offsets", "[w4a16]") {
  for (const DeviceKind device : {DeviceKind::cpu, DeviceKind::cuda}) {
    CHECK(w4a16::packed_bytes({device, DType::f16, 1024, 256, 32, ZeroPoint::symmetric}) == 256 * (1024 / 2 + 32 * 2));
  }
}

TEST_CASE("weights are prescaled only where no sum can show it", "[w4a16]") {
  const auto prescale = [](DType dtype, float small, float large) {
    return packed(with_scales(dtype, small, large)).layout.prescale;
  };
  const float small = 0x1.004p-10F;  // its last bit is 2⁻²⁰
  CHECK(prescale(DType::f16, small, 0.49F) == 4);
  CHECK(prescale(DType::f16, 0x1p-20F, 1) == -1);
  CHECK(prescale(DType::f16, 0, -0.5F) == 5);
  CHECK(prescale(DType::bf16, 0x1p-20F, 1) == 6);
  CHECK(prescale(DType::bf16, 1, 32) == -1);
  CHECK(prescale(DType::f16, small, NAN) == -1);
}

PATH_TEST_CASE("one tiny scale leaves a layer its quick decoder, and its accuracy", "[w4a16]") {
  for (const ZeroPoint zero_point : {ZeroPoint::symmetric, ZeroPoint::shift}) {
    const Problem problem{128, 4096, 3, DType::f16, 128, zero_point};
    w4a16::Inputs inputs = make_inputs(cpu(), problem);
    const auto set_scales = [&](const std::function<bool(std::int64_t n, std::int64_t group)>& is_tiny) {
      const auto scale = [&](auto n, auto group) { return is_tiny(n, group) ? 0x1.8p-22F : 0.1F; };
      inputs.weights.scales = tabulate(cpu(), DType::f16, 3, 32, scale);
      if (zero_point != ZeroPoint::shift) return;
      inputs.weights.offsets =
          tabulate(cpu(), DType::f16, 3, 32, [&](auto n, auto group) { return -7 * scale(n, group); });
    };
    set_scales([](auto n, auto /*group*/) { return n == 1; });
    CHECK(packed(inputs.weights).layout.prescale == -1);  // that channel's sums are tiny too
    set_scales([](auto n, auto group) { return n == 1 && group == 0; });
    CHECK(packed(inputs.weights).layout.prescale == 2);

    // Only the tiny group's inputs are not zero, which is the worst case.
    inputs.x = tabulate(device, DType::f16, 128, 4096, [](auto m, auto k) { return k > m ? 0.0F : 1000.0F; });
    inputs.weights = w4a16::upload(device, view_of(inputs.weights));
    const auto variant = std::ranges::find(w4a16::variants(), device.info().kind, &w4a16::Variant::device);
    CHECK(verify(device, make_workload(device, *variant, problem, inputs)).passed());
  }
}

TEST_CASE("every Hopper kernel is right on layers with more tiles than SMs, and with fewer", "[w4a16][cuda]") {
  Device& device = gpu();
  if (!device.info().use_hopper()) SKIP("needs a Hopper GPU");
  const auto variant = std::ranges::find(w4a16::variants(), DeviceKind::cuda, &w4a16::Variant::device);
  for (const int tokens : gemm::kTileWidths) {
    // An odd N leaves the stores to the threads, and an even one to the TMA. On the last layer many SMs share
    // each tile.
    for (const Problem& problem : {Problem{.m = 2 * tokens + 3, .k = 1100, .n = 13001, .bias = true},
                                   Problem{3 * tokens - 1, 1152, 19000, DType::bf16, 128, ZeroPoint::integer},
                                   Problem{tokens - 3, 8200, 1100, DType::f16, 64}}) {
      const w4a16::Inputs inputs = make_inputs(device, problem);
      const gemm::Layout layout = gemm::layout_for(device.info(), problem.dtype, problem.k, problem.n,
                                                   quant::int4_format(problem.group, problem.zero_point));
      const gemm::Task task = gemm::cuda::task_of(device.info(), layout, gemm::cuda::packing_of(layout), {problem.m});
      int checked = 0;
      for (const char* tiling : {"persistent-64", "persistent-128", "persistent-192", "balanced-128", "balanced-192",
                                 "balanced-256", "wgmma-128", "wgmma-256"}) {
        for (const char* stages : {"-stages2", "-stages3", "-stages2-direct", "-stages3-direct"}) {
          const Config config = std::string(tiling) + "x" + std::to_string(tokens) + stages;
          const auto parsed = gemm::parse_tiling(config);
          if (!parsed || !is_legal(*parsed, task)) continue;
          INFO(params(problem).text() << " " << config);
          CHECK(verify(device, make_workload(device, *variant, problem, inputs, config)).passed());
          ++checked;
        }
      }
      CHECK(checked >= 3);
    }
  }
}

}  // namespace nibblebench::test
