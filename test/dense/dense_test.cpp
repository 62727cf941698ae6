#include <catch2/generators/catch_generators.hpp>
#include <cmath>

#include "nibblebench/dense/family.hpp"
#include "nibblebench/harness/verify.hpp"
#include "support/devices.hpp"
#include "support/input_errors.hpp"
#include "support/simd_targets.hpp"
#include "support/tensors.hpp"

namespace nibblebench::test {
namespace {

using dense::Problem;

/// Every variant of the device, by its own choice and with each config.
void check_variants(Device& device, const Problem& problem, const dense::Inputs& inputs) {
  int ran = 0;
  for (const dense::Variant& variant : dense::variants()) {
    if (variant.device != device.info().kind || variant.refusal(device.info(), problem)) continue;
    std::vector<Config> configs = variant.legal_configs(device.info(), problem);
    configs.emplace_back();
    for (const Config& config : configs) {
      const Check check = verify(device, dense::make_workload(device, variant, problem, inputs, config));
      CAPTURE(variant.name, config, dense::params(problem).text(), check.error, check.worst);
      CHECK(check.passed());
      ++ran;
    }
  }
  CHECK(ran > 0);
}

void check_variants(Device& device, const Problem& problem) {
  check_variants(device, problem, dense::make_inputs(device, problem));
}

void launch(Device& device, const dense::Prepared& prepared, ConstView x, View y) {
  const Tensor workspace = device.allocate(DType::u8, 1, static_cast<std::int64_t>(prepared.workspace_bytes));
  device.fill_bytes(workspace, 0xff);
  prepared.launch({x, prepared.weights, y, workspace}, device.stream());
}

Tensor multiply(Device& device, ConstView x, const Tensor& w) {
  Tensor y = device.allocate(x.dtype, x.rows, w.rows);
  launch(device, dense::prepare(device, w, x.rows), x, y);
  return y;
}

}  // namespace

DEVICE_TEST_CASE("dense variants are right on awkward shapes", "[dense]") {
  for (const Problem& problem : dense::awkward_problems()) check_variants(device, problem);
}

TEST_CASE("dense is right at every tile edge on every SIMD target", "[dense][cpu]") {
  for_each_simd_target([] {
    for (const DType dtype : {DType::f16, DType::bf16, DType::f32}) {
      for (const std::int64_t m : {1, 2, 3, 4, 5, 6, 7, 18, 19, 25}) check_variants(cpu(), {m, 523, 35, dtype});
    }
    for (const std::int64_t m : {143, 144, 145, 1153}) check_variants(cpu(), {m, 9, 33});
  });
}

TEST_CASE("cuBLAS is right on a layer that needs the fast check", "[dense][cuda]") {
  check_variants(gpu(), {257, 4096, 4096, GENERATE(DType::f16, DType::bf16, DType::f32)});
}

DEVICE_TEST_CASE("dense keeps partial sums in f32", "[dense]") {
  // Long and narrow, so that cuBLAS splits K.
  constexpr std::int64_t kK = 16384;
  const Tensor x = tabulate(device, DType::f16, 8, kK, [](auto, auto) { return 128.0F; });
  const Tensor w = tabulate(device, DType::f16, 16, kK, [](auto, auto k) { return k < kK / 2 ? 7.0F : -7.0F; });
  CHECK(values_of(device, multiply(device, x, w)) == std::vector<float>(128, 0.0F));
}

DEVICE_TEST_CASE("dense f32 keeps all 24 bits of its operands", "[dense]") {
  const Tensor identity = tabulate(device, DType::f32, 256, 256, [](auto row, auto k) { return float(row == k); });
  const Tensor x = device.random(DType::f32, 128, 256, 5);
  CHECK(values_of(device, multiply(device, x, identity)) == values_of(device, x));
}

TEST_CASE("every SIMD target converts all 16-bit values as the scalar code does", "[dense][cpu]") {
  const DType dtype = GENERATE(DType::f16, DType::bf16);
  const Tensor w = host_tensor(dtype, 1 << 16, 1);
  for (std::int64_t bits = 0; bits < w.rows; ++bits) *w.row<std::uint16_t>(bits) = static_cast<std::uint16_t>(bits);
  // These keep each value, make ties, overflow and underflow.
  const std::vector<float> factors{1, 1.5F, 0.3125F};
  const Tensor x = tabulate(cpu(), dtype, 3, 1, [&](auto row, auto) { return factors[row]; });
  for_each_simd_target([&] {
    const Tensor y = multiply(cpu(), x, w);
    int wrong = 0;
    for (std::int64_t row = 0; row < y.rows; ++row) {
      for (std::int64_t col = 0; col < y.cols; ++col) {
        const float expected = round_to(dtype, factors[row] * load(w, col, 0));
        wrong += std::isnan(expected) ? !std::isnan(load(y, row, col)) : load(y, row, col) != expected;
      }
    }
    CHECK(wrong == 0);
  });
}

DEVICE_TEST_CASE("dense honours row strides and odd offsets", "[dense]") {
  const Problem problem{GENERATE(2, 9), 512, 40};
  const dense::Inputs inputs = dense::make_inputs(device, problem);
  const auto among_nans = [&](ConstView view) {
    const Tensor wide = device.allocate(view.dtype, view.rows, view.cols + 64);
    device.fill_bytes(wide, 0xff);
    device.copy(wide.slice_cols(1, view.cols), view);
    return Tensor(wide.slice_cols(1, view.cols), wide.owner);
  };
  for (const dense::Variant& variant : dense::variants()) {
    if (variant.device != device.info().kind) continue;
    Workload workload = dense::make_workload(device, variant, problem, {among_nans(inputs.x), among_nans(inputs.w)});
    workload.operands[2].tensor.stride += 3;
    CHECK(verify(device, workload).passed());
  }
}

TEST_CASE("dense gives the same bits on any number of threads", "[dense][cpu]") {
  const dense::Inputs inputs = dense::make_inputs(cpu(), {GENERATE(1, 20), 700, 300, DType::f32});
  CHECK(bytes_of(cpu(), multiply(*open_cpu(1), inputs.x, inputs.w)) ==
        bytes_of(cpu(), multiply(*open_cpu(5), inputs.x, inputs.w)));
}

DEVICE_TEST_CASE("a recorded dense launch reads new inputs when replayed", "[dense]") {
  const dense::Inputs inputs = dense::make_inputs(device, {16, 1024, 256});
  const dense::Prepared prepared = dense::prepare(device, inputs.w, 16);
  const Tensor workspace = device.allocate(DType::u8, 1, static_cast<std::int64_t>(prepared.workspace_bytes));
  const Tensor replayed = device.allocate(DType::f16, 16, 256);
  const Tensor direct = device.allocate(DType::f16, 16, 256);
  const Step replay =
      device.record([&] { prepared.launch({inputs.x, prepared.weights, replayed, workspace}, device.stream()); });
  device.fill_random(inputs.x, 99, {});
  replay();
  launch(device, prepared, inputs.x, direct);
  CHECK(bytes_of(device, replayed) == bytes_of(device, direct));
}

DEVICE_TEST_CASE("dense names what is wrong with its arguments", "[dense]") {
  CHECK_REJECTED(dense::validate({1, 0, 8}), "1x0x8");
  CHECK_REJECTED(dense::validate({1, 8, 8, DType::i8}), "not i8");
  CHECK_REJECTED(dense::validate({1, 1LL << 40, 1LL << 40}), "no tensor can have the shape");
  const dense::Inputs inputs = dense::make_inputs(device, {4, 64, 8});
  CHECK_REJECTED(dense::make_inputs(device, {4, 32, 8}, inputs), "x is f16 [4, 64]");
  CHECK_REJECTED(dense::prepare(device, inputs.w, 4, "diagonal"), "diagonal");
  const dense::Prepared prepared = dense::prepare(device, inputs.w, 2);
  const Tensor y = device.allocate(DType::f16, 4, 8);
  CHECK_REJECTED(launch(device, prepared, inputs.x, y.slice_rows(0, 3)), "y is f16 [3, 8]");
  if (device.info().kind == DeviceKind::cpu) CHECK_REJECTED(launch(device, prepared, inputs.x, y), "workspace");
}

TEST_CASE("dense counts its nominal work and names its rows", "[dense]") {
  const Problem problem{3, 5, 7, DType::bf16};
  CHECK(dense::work(problem).flops == 210);
  CHECK(dense::work(problem).bytes == 142);
  CHECK(dense::params(problem).text() == "m:3/k:5/n:7/dtype:bf16");
}

}  // namespace nibblebench::test
