#include <algorithm>
#include <catch2/catch_approx.hpp>
#include <numeric>

#include "nibblebench/core/errors.hpp"
#include "support/devices.hpp"
#include "support/tensors.hpp"

namespace nibblebench::test {

DEVICE_TEST_CASE("copies and fills keep to a strided view", "[device]") {
  const Tensor whole = tabulate(device, DType::f16, 2, 4, [](auto row, auto col) { return float(row * 4 + col + 1); });
  CHECK(values_of(device, whole.slice_cols(1, 2)) == std::vector<float>{2, 3, 6, 7});
  device.fill_bytes(whole.slice_cols(1, 2), 0);
  CHECK(values_of(device, whole) == std::vector<float>{1, 0, 0, 4, 5, 0, 0, 8});
  CHECK_THROWS_AS(device.copy(whole, whole.slice_rows(0, 1)), InputError);
}

DEVICE_TEST_CASE("random inputs are seeded, signed and never zero", "[device]") {
  const Normal tiny{0, 1e-6F};
  const std::vector<float> values = values_of(device, device.random(DType::f16, 64, 1000, 7, tiny));
  CHECK(values == values_of(cpu(), cpu().random(DType::f16, 64, 1000, 7, tiny)));
  CHECK(values != values_of(device, device.random(DType::f16, 64, 1000, 8, tiny)));
  CHECK(std::ranges::count(values, 0.0F) == 0);
  const auto count = static_cast<double>(values.size());
  CHECK(std::abs(std::accumulate(values.begin(), values.end(), 0.0) / count) < 2e-8);
  CHECK(std::inner_product(values.begin(), values.end(), values.begin(), 0.0) / count ==
        Catch::Approx(1e-12).epsilon(0.03));
}

DEVICE_TEST_CASE("an allocation that cannot fit leaves the device usable", "[device]") {
  CHECK_THROWS_AS(device.allocate(DType::f32, 1 << 24, 1 << 24), OutOfMemory);
  CHECK_THROWS_AS(device.allocate(DType::f32, 1LL << 40, 1LL << 40), InputError);
  CHECK(values_of(device, device.random(DType::f32, 1, 3, 1)).size() == 3);
}

}  // namespace nibblebench::test
