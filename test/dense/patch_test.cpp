#include <cmath>

#include "nibblebench/dense/patch_family.hpp"
#include "nibblebench/harness/verify.hpp"
#include "support/devices.hpp"
#include "support/input_errors.hpp"
#include "support/tensors.hpp"

namespace nibblebench::test {
namespace {

namespace patch = dense::patch;

/// Every variant of the device, by its own choice and with each config.
void check_variants(Device& device, const patch::Problem& problem) {
  const patch::Inputs inputs = patch::make_inputs(device, problem);
  for (const patch::Variant& variant : patch::variants()) {
    if (variant.device != device.info().kind) continue;
    std::vector<Config> configs = variant.legal_configs(device.info(), problem);
    REQUIRE_FALSE(configs.empty());
    configs.emplace_back();
    for (const Config& config : configs) {
      CAPTURE(variant.name, config, patch::params(problem).text());
      const Workload workload = patch::make_workload(device, variant, problem, inputs, config);
      const Check check = verify(device, workload);
      CAPTURE(check.error, check.worst);
      CHECK(check.passed());
      CHECK((workload.label == config || config.empty()));
      CHECK(workload.counters.at(patch::kFirstCallCounter) > 0);
    }
  }
}

Tensor embed(Device& device, const patch::Problem& problem, const patch::Inputs& inputs) {
  const patch::Prepared prepared = patch::prepare(device, problem, inputs.w);
  const Tensor workspace = device.allocate(DType::u8, 1, static_cast<std::int64_t>(prepared.workspace_bytes));
  Tensor y = device.allocate(problem.dtype, problem.tokens(), problem.n);
  device.record([&] { prepared.launch({inputs.x, prepared.weights, inputs.bias, y, workspace}, device.stream()); })();
  device.synchronize();
  return y;
}

}  // namespace

DEVICE_TEST_CASE("the patch embedding is right on awkward shapes", "[dense]") {
  for (const patch::Problem& problem : patch::awkward_problems()) check_variants(device, problem);
}

TEST_CASE("every cuBLASLt algorithm embeds LLaVA's patches", "[dense][cuda]") { check_variants(gpu(), {}); }

DEVICE_TEST_CASE("patches come in reading order, from a strided image with pixels left over", "[dense]") {
  const patch::Problem problem{.batch = 1, .channels = 2, .image = 5, .patch = 2, .n = 8, .dtype = DType::f32};
  const Tensor pixels = tabulate(device, DType::f32, 10, 7, [](auto row, auto col) {
    return row % 5 < 4 && col < 4 ? float(10 * row + col) : NAN;
  });
  const Tensor identity = tabulate(device, DType::f32, 8, 8, [](auto n, auto k) { return float(n == k); });
  const Tensor y = embed(device, problem, {{pixels.slice_cols(0, 5), pixels.owner}, identity});
  CHECK(values_of(device, y.slice_rows(1, 2)) ==
        std::vector<float>{2, 3, 12, 13, 52, 53, 62, 63, 20, 21, 30, 31, 70, 71, 80, 81});
}

DEVICE_TEST_CASE("the direct convolution catches a wrong element and swapped patches", "[dense]") {
  const patch::Problem problem{.batch = 2, .image = 28, .n = 40, .bias = true};
  const patch::Inputs inputs = patch::make_inputs(device, problem);
  const Tensor y = embed(device, problem, inputs);
  REQUIRE(patch::check_convolution(device, problem, inputs, y).passed());

  const Tensor swapped = device.upload(y);
  device.copy(swapped.slice_rows(1, 1), y.slice_rows(2, 1));
  device.copy(swapped.slice_rows(2, 1), y.slice_rows(1, 1));
  CHECK_FALSE(patch::check_convolution(device, problem, inputs, swapped).passed());

  device.fill_bytes(y.slice_rows(7, 1).slice_cols(39, 1), 0);
  const Check check = patch::check_convolution(device, problem, inputs, y);
  CHECK_FALSE(check.passed());
  CHECK(check.worst.starts_with("y[7, 39] is 0,"));
}

DEVICE_TEST_CASE("the patch embedding names what is wrong with its arguments", "[dense]") {
  CHECK_REJECTED(patch::validate({.image = 10}), "a patch must fit in the image");
  CHECK_REJECTED(patch::validate({.patch = 0}), "patch:0");
  CHECK_REJECTED(patch::validate({.image = 1 << 20, .patch = 1}), "2^31");
  const patch::Problem problem{.image = 28, .n = 8, .bias = true};
  const patch::Inputs inputs = patch::make_inputs(device, problem);
  CHECK_REJECTED(patch::prepare(device, problem, inputs.w, "algo-1"), "algo-1");
  const patch::Prepared prepared = patch::prepare(device, problem, inputs.w);
  const Tensor y = device.allocate(DType::f16, 4, 8);
  CHECK_REJECTED(prepared.launch({inputs.x, prepared.weights, {}, y, {}}, device.stream()), "the bias");
  CHECK_REJECTED(prepared.launch({inputs.x, prepared.weights, inputs.bias, y, {}}, device.stream()), "the workspace");
}

TEST_CASE("the default patch embedding is LLaVA's", "[dense]") {
  CHECK(patch::params({}).text() == "op:patch/batch:1/channels:3/image:336/patch:14/n:1024/dtype:f16");
  CHECK(patch::work({}).flops == 2.0 * 576 * 588 * 1024);
}

}  // namespace nibblebench::test
