// Values that have broken other quantized kernels, on every product. Those that need chosen codes are in w4a16's tests.
#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "conformance/products.hpp"
#include "nibblebench/linear/family.hpp"
#include "support/tensors.hpp"

namespace nibblebench::test {
namespace {

using Floats = std::vector<float>;

float identity(std::int64_t row, std::int64_t col) { return row == col ? 1 : 0; }

/// Calls judge(y) for each config, whose y has passed the reference's check.
void for_each_result(Device& device, const Contender& product, const std::function<void(const Floats&)>& judge) {
  for (const Config& config : every_config(product)) {
    const Rotation rotation(device, product.make(config));
    const Check check = verify(rotation);
    INFO(product.name << " " << rotation.workload().label << ": " << check.worst);
    CHECK(check.passed());
    judge(values_of(device, rotation[0][index_of(rotation.workload(), "y")]));
  }
}

/// With the identity for x, y must be the dequantized weights to the bit. Returns them.
Floats check_gives_weights(Device& device, const linear::Recipe& recipe, const Tensor& w) {
  const linear::Problem problem{recipe, w.cols, w.cols, w.rows, w.dtype};
  const linear::Inputs inputs = make_inputs(device, problem, tabulate(device, w.dtype, w.cols, w.cols, identity), w);
  Floats weights = values_of(device, dequantize(device, view_of(inputs.weights), linear::Rounding::once, 0, w.rows));
  Floats transposed(weights.size());
  for (std::int64_t i = 0; i < w.size(); ++i) transposed[i % w.cols * w.rows + i / w.cols] = weights[i];
  const Contender product = contenders_of(device, variants(recipe), problem, inputs).at(0);
  for_each_result(device, product, [&](const Floats& y) { CHECK((y == transposed)); });
  return weights;
}

}  // namespace

PATH_TEST_CASE("the identity gives every weight-only recipe's weights, in every config", "[conformance]") {
  const Tensor w = device.random(DType::f16, 64, 128, 1, {0, 0.1F});
  for (const linear::Recipe& recipe : linear::typical_recipes()) {
    if (!activation_format(recipe, w.dtype, w.cols).quantized()) check_gives_weights(device, recipe, w);
  }
}

PATH_TEST_CASE("recipes use the right scale for each group of any size", "[conformance]") {
  const Tensor w = tabulate(device, DType::f16, 40, 512, [](auto n, auto k) {
    return std::ldexp(std::sin(static_cast<float>(n * 512 + k)), static_cast<int>((n + k / 32 * 5) % 9) - 6);
  });
  for (const int group : {32, 64, 256, 512})
    check_gives_weights(device, linear::parse_recipe(fmt::format("uintx-4-{}", group)), w);
}

PATH_TEST_CASE("recipes subtract every zero from every code exactly", "[conformance]") {
  for (const DType dtype : {DType::f16, DType::bf16}) {
    // Channel z has the values -z to 15 - z, which gives it a scale of 1 and a zero of z.
    const Tensor w = tabulate(device, dtype, 16, 64, [](auto z, auto k) { return static_cast<float>(k % 16 - z); });
    for (const char* name : {"uintx-4-64", "int4wo-32"}) {
      CHECK((check_gives_weights(device, linear::parse_recipe(name), w) == values_of(device, w)));
    }
  }
}

PATH_TEST_CASE("recipes keep bf16 scales of 2^-20 and 1 in one channel apart", "[conformance]") {
  const Tensor w = tabulate(device, DType::bf16, 16, 128, [](auto n, auto k) {
    return static_cast<float>((n + k) % 16 - 8) * (k < 64 ? 0x1p-20F : 1);
  });
  CHECK((check_gives_weights(device, linear::parse_recipe("uintx-4-64"), w) == values_of(device, w)));
}

PATH_TEST_CASE("every product keeps partial sums in f32, however K is split", "[conformance]") {
  const Layer layer{.m = 20,
                    .k = 256,
                    .n = 64,
                    .x = [](auto, auto) { return 128.0F; },
                    .w = [](auto, auto k) { return k < 128 ? 7.0F : -7.0F; }};
  const auto not_block_sparse = [](std::string_view name) { return !name.ends_with("block"); };  // it drops one half
  for_each_product(
      device, layer,
      [&](const Contender& product) {
        for_each_result(device, product, [](const Floats& y) {
          CHECK(std::ranges::all_of(y, [](float value) { return std::isfinite(value); }));
        });
      },
      not_block_sparse);
}

PATH_TEST_CASE("no product keeps a sum of x in f16", "[conformance]") {
  const Layer layer{.m = 2,
                    .k = 128,
                    .n = 64,
                    .x = [](auto, auto k) { return k < 32 ? 2048.0F : 0; },
                    .w = [](auto n, auto k) { return static_cast<float>(1 + (n + k) % 16) / 64; }};
  for_each_product(device, layer, [&](const Contender& product) {
    for_each_result(device, product, [](const Floats& y) {
      CHECK(std::ranges::all_of(y, [](float value) { return std::isfinite(value); }));
    });
  });
}

PATH_TEST_CASE("in every product a row of zeros gives zeros, and leaves the other rows right", "[conformance]") {
  const auto wave = [](auto row, auto k) { return row == 1 ? 0 : std::sin(static_cast<float>(row * 128 + k)); };
  for_each_product(device, {.m = 3, .k = 128, .n = 64, .x = wave, .w = wave}, [&](const Contender& product) {
    for_each_result(device, product, [](const Floats& y) { CHECK(std::count(&y[64], &y[128], 0.0F) == 64); });
  });
}

}  // namespace nibblebench::test
