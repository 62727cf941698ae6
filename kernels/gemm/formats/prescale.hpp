// A shorter way to decode integer codes.
//
// A code that is masked out of its word is a subnormal float, q·2⁻ᵖ. So one multiply-add, with a scale 2ᵖ times as
// large, gives q·s + shift, rounded once. That needs two things:
//
// - The zero must fold into the shift without rounding. It does for a zero that is a power of two, for any zero of up
//   to 3 bits if codes may count downwards, and nearly always for the shifts of min/max rounding.
// - The larger scale must be finite. So a layer's weights are made 2⁻ᵉ times as large, and its accumulators 2ᵉ times.
//   In f16 a tiny scale's weights may then underflow, which is allowed where the channel's sums cannot show it.
#pragma once

#include <cmath>
#include <cstdint>

#include "nibblebench/gemm/formats/format.hpp"

namespace nibblebench::gemm {

constexpr int kLargestPrescale = 10;

/// The smallest subnormal is 2 to minus this.
NIBBLEBENCH_HOST_DEVICE constexpr int subnormal_exponent(DType dtype) { return dtype == DType::f16 ? 24 : 133; }

/// A group whose weights are code · scale + shift. Where it is `mirrored`, codes count down from the highest.
struct FoldedGroup {
  float scale = 0;
  float shift = 0;
  bool mirrored = false;
  bool exact = false;
};

NIBBLEBENCH_HOST_DEVICE inline FoldedGroup fold_as(Affine affine, int bits, DType dtype, bool mirrored) {
  const float scale = mirrored ? -affine.scale : affine.scale;
  const double zero = mirrored ? static_cast<float>((1 << bits) - 1) - affine.zero : affine.zero;
  const float shift = round_to(dtype, static_cast<float>(affine.shift - zero * scale));
  // Either difference alone could hide a term that is far smaller than the other.
  const bool exact = shift + zero * scale == affine.shift && static_cast<double>(affine.shift) - shift == zero * scale;
  return {scale, shift, mirrored, exact};
}

/// The group's weights, 2^prescale times too small.
NIBBLEBENCH_HOST_DEVICE inline FoldedGroup fold(Affine affine, int bits, DType dtype, int prescale = 0) {
  affine = {affine.zero, ldexpf(affine.scale, -prescale), ldexpf(affine.shift, -prescale)};
  const FoldedGroup plain = fold_as(affine, bits, dtype, false);
  const FoldedGroup mirrored = fold_as(affine, bits, dtype, true);
  return !plain.exact && mirrored.exact ? mirrored : plain;
}

/// For formats of integer codes in groups.
struct PrescaledFormat : BasicFormat {
  /// For an x of numbers, f16 holds a bf16 scale's 8 bits and 3 of a code.
  NIBBLEBENCH_HOST_DEVICE static constexpr DType prescaled_type(const Layout& layout) {
    return layout.input == Input::numbers ? DType::f16 : layout.dtype;
  }

  NIBBLEBENCH_HOST_DEVICE static constexpr Rounding prescaled_rounding(const Layout& layout) {
    if (layout.input == Input::values) return Rounding::once;
    return layout.format.zero == quant::Zero::fixed ? Rounding::none : Rounding::to_11_bits;
  }

  /// In both types the largest finite value is just under 2ᵖ⁻⁵.
  NIBBLEBENCH_HOST_DEVICE static int least_prescale(const Source& source, const Layout& layout, std::int64_t channel) {
    int least = 0;
    for (std::int64_t k = 0; k < source.k; k += layout.format.group_length(source.k)) {
      const float scale = fabsf(source.affine(channel, k).scale);
      while (least <= kLargestPrescale && !(scale * 32 < static_cast<float>(1 << least))) ++least;
    }
    return least;
  }

  NIBBLEBENCH_HOST_DEVICE static bool suits_prescale(const Source& source, const Layout& layout, std::int64_t channel) {
    const std::int64_t length = layout.format.group_length(source.k);
    double lost = 0;
    for (std::int64_t k = 0; k < source.k && lost < HUGE_VAL; k += length) {
      lost += lost_in_group(source, layout, channel, k, k + length);
    }
    return lost == 0 || (lost < HUGE_VAL && lost <= allowance_of(source, layout, channel));
  }

  /// What turns the codes of the group at this input into those that are stored.
  NIBBLEBENCH_HOST_DEVICE static std::uint32_t mirror(const LaneShare& share, std::int64_t channel, std::int64_t k) {
    const Layout& layout = share.layout;
    if (layout.prescale < 0) return 0;
    return folded(share.source.affine(channel, k), layout).mirrored ? highest_code(layout) : 0;
  }

  /// The stored scale, for codes that lie at this bit, and above it the stored shift.
  NIBBLEBENCH_HOST_DEVICE static std::uint32_t prescaled_word(Affine affine, const Layout& layout, int position) {
    const DType dtype = prescaled_type(layout);
    const FoldedGroup group = folded(affine, layout);
    return half_bits(dtype, ldexpf(group.scale, subnormal_exponent(dtype) - position)) | half_bits(dtype, group.shift)
                                                                                             << 16;
  }

  static constexpr float gain_of(const Layout& layout) {
    return detail::power_of_two(layout.prescale < 0 ? 0 : layout.prescale);
  }

 private:
  NIBBLEBENCH_HOST_DEVICE static std::uint32_t highest_code(const Layout& layout) {
    return (1U << layout.format.bits) - 1;
  }

  NIBBLEBENCH_HOST_DEVICE static FoldedGroup folded(Affine affine, const Layout& layout) {
    return fold(affine, layout.format.bits, prescaled_type(layout), layout.prescale);
  }

  NIBBLEBENCH_HOST_DEVICE static double weight_at(const Source& source, const Layout& layout, std::int64_t channel,
                                                  std::int64_t place) {
    const std::int64_t k = source.input(channel, place);
    return k < 0 ? 0 : value_at(source.matrix(channel), source.row(channel), k, prescaled_rounding(layout));
  }

  /// Σ |error|^(4/3) over the group's weights, or infinity if one is off by more than underflow explains.
  NIBBLEBENCH_HOST_DEVICE static double lost_in_group(const Source& source, const Layout& layout, std::int64_t channel,
                                                      std::int64_t first, std::int64_t end) {
    const DType dtype = prescaled_type(layout);
    const FoldedGroup group = folded(source.affine(channel, first), layout);
    const double gain = 1 << layout.prescale;
    if (!(fabsf(group.shift) * gain < 0x1p15)) return HUGE_VAL;  // a weight could overflow at its true size
    const double steps = ldexp(static_cast<double>(group.scale), subnormal_exponent(dtype));
    if (group.exact && steps == floor(steps)) return 0;
    double lost = 0;
    for (std::int64_t place = first; place < end; ++place) {
      if (source.input(channel, place) < 0) continue;
      const double code = source.code(channel, place) ^ (group.mirrored ? highest_code(layout) : 0);
      const double error = fabs(gain * quant::rounded_once(dtype, code * group.scale, group.shift) -
                                weight_at(source, layout, channel, place));
      if (error > ldexp(gain, -subnormal_exponent(dtype))) return HUGE_VAL;
      lost += error * cbrt(error);
    }
    return lost;
  }

  /// By Hölder's inequality a sum then moves, for any x, by at most an eighth of what docs/checking.md allows for
  /// adding it up in f32.
  NIBBLEBENCH_HOST_DEVICE static double allowance_of(const Source& source, const Layout& layout, std::int64_t channel) {
    double fourth_powers = 0;
    for (std::int64_t place = 0; place < source.k; ++place) {
      const double weight = weight_at(source, layout, channel, place);
      fourth_powers += (weight * weight) * (weight * weight);
    }
    const double norm = static_cast<double>(layout.k + 32) * 0x1p-28 * sqrt(sqrt(fourth_powers));
    return norm < HUGE_VAL ? norm * cbrt(norm) : 0;
  }
};

}  // namespace nibblebench::gemm
