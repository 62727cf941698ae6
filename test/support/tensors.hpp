#pragma once

#include <cstdint>
#include <functional>
#include <vector>

#include "nibblebench/device/device.hpp"

namespace nibblebench::test {

/// A tensor of an activation type on the device, whose elements are value(row, col), rounded.
Tensor tabulate(Device& device, DType dtype, std::int64_t rows, std::int64_t cols,
                const std::function<float(std::int64_t, std::int64_t)>& value);

/// The elements in row order.
std::vector<float> values_of(Device& device, ConstView view);

/// The elements' bytes in row order, for comparing bit for bit.
std::vector<std::uint8_t> bytes_of(Device& device, ConstView view);

}  // namespace nibblebench::test
