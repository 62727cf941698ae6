// The steps before a product, each on one row of f32 in place. They round as scaling.hpp does.
#pragma once

#include <span>

#include "nibblebench/quantize/scaling.hpp"

namespace nibblebench::quant::cpu {

Moments normalize(std::span<float> row, DType dtype, const Norm& norm = {});

Range range_of(std::span<const float> row);

/// Replaces each value by that of its code.
void round_to_codes(std::span<float> row, const Format& format, DType dtype, Range range);

/// The same, with each group's own range.
void round_to_codes(std::span<float> row, const Format& format, DType dtype);

/// The same, but each value becomes its code less the zero. Returns their one scale.
float round_to_numbers(std::span<float> row, const Format& format, DType dtype, Range range);

}  // namespace nibblebench::quant::cpu
