// A shorter way to decode narrow codes to bf16, with the same results. A masked code is already a subnormal float, so
// one multiply-add gives code · scale + shift, if the zero can be folded into the shift without rounding. That holds
// for every zero of up to 3 bits, for a zero of 8, and nearly always for the shifts of min/max rounding.
#pragma once

#include <cmath>
#include <cstdint>

#include "nibblebench/linear/cuda/packing.hpp"
#include "nibblebench/linear/quantized.hpp"

namespace nibblebench::linear::cuda {

/// A group as the folded decoder wants it. Where it is `mirrored`, codes count down from the highest.
struct FoldedGroup {
  float scale = 0;
  float shift = 0;
  bool mirrored = false;
  bool exact = false;
};

NIBBLEBENCH_HOST_DEVICE inline FoldedGroup fold_as(Affine affine, int bits, bool mirrored) {
  constexpr double kShrink = 1.0 / (1 << kFoldedGainExponent);
  const double scale = mirrored ? -affine.scale : affine.scale;
  const double zero = mirrored ? static_cast<float>((1 << bits) - 1) - affine.zero : affine.zero;
  const auto held = [](double value) { return round_to(DType::bf16, static_cast<float>(value)); };
  const FoldedGroup group{held(scale * kShrink * 0x1p133), held((affine.shift - zero * scale) * kShrink), mirrored};
  // The last condition keeps the weights' lowest bits clear of underflow.
  const bool exact = fabsf(group.scale) < HUGE_VALF && group.shift / kShrink + zero * scale == affine.shift &&
                     (scale == 0 || fabs(scale) > 0x1p-100);
  return {group.scale, group.shift, mirrored, exact};
}

NIBBLEBENCH_HOST_DEVICE inline FoldedGroup fold(Affine affine, int bits) {
  const FoldedGroup plain = fold_as(affine, bits, false);
  return plain.exact ? plain : fold_as(affine, bits, true);
}

/// Cell (channel, group): sets the flag if the group does not fold exactly.
struct FindUnfoldable {
  QuantizedView weights;
  std::uint8_t* found;

  NIBBLEBENCH_HOST_DEVICE void operator()(std::int64_t channel, std::int64_t group) const {
    if (*found == 0 && !fold(affine_at(weights, channel, group), weights.format.bits).exact) *found = 1;
  }
};

}  // namespace nibblebench::linear::cuda
