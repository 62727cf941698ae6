// Quantizing and pruning whole matrices. These take and give tensors on the device, and throw InputError.
#pragma once

#include <cstdint>

#include "nibblebench/core/quantized.hpp"
#include "nibblebench/device/device.hpp"

namespace nibblebench::quant {

constexpr double kDefaultDensity = 0.5;

/// `values` has an activation type.
Quantized quantize(Device& device, const Tensor& values, const Format& format);

/// Zeroes the two smallest magnitudes of each aligned run of four; of equals, the earlier.
Quantized prune_two_of_four(Device& device, ConstView w);

/// Keeps this share of the 64x64 tiles (rounded up), those with the largest norms, less any that are all zero.
Quantized prune_blocks(Device& device, ConstView w, double density = kDefaultDensity);

/// Rows [first, first + count) as a dense matrix: in T if the rounding is to T, and otherwise, or if `widened`, in f32.
Tensor dequantize(Device& device, const QuantizedView& matrix, Rounding rounding, std::int64_t first,
                  std::int64_t count, bool widened = false);

/// The values that a quantizer's codes stand for, in f32. An unquantized format gives `values` themselves.
Tensor fake_quantize(Device& device, const Tensor& values, const Format& format);

/// A copy on the device.
Quantized upload(Device& device, const QuantizedView& matrix);

/// Each throws unless its name holds. Values are a matrix of an activation type, with at least one column.
void require_values(ConstView values);
void require_density(double density);
void require_consistent(const QuantizedView& matrix);

}  // namespace nibblebench::quant
