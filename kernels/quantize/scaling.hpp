// The scalar steps of the quantizers, with the same bits on the host and on a GPU. T is the layer's type. Where scales
// are values of T, every operation rounds to it, as PyTorch's do, unless a format is "wide". Otherwise all are in f32.
#pragma once

#include <cmath>
#include <cstdint>

#include "nibblebench/core/format.hpp"
#include "nibblebench/core/tensor.hpp"

namespace nibblebench::quant {

/// Rounds to T, unless that overflows: the reciprocal of a tiny f16 scale would make every code the largest.
NIBBLEBENCH_HOST_DEVICE inline float round_if_finite(DType dtype, float value) {
  const float rounded = round_to(dtype, value);
  return fabsf(rounded) == HUGE_VALF ? value : rounded;
}

/// The nearest float code, ties to even. It saturates and keeps the sign of a zero.
NIBBLEBENCH_HOST_DEVICE inline std::uint8_t float_code(Code code, float value) {
  if (code == Code::e4m3) return e4m3_from_float(value);
  const auto bits = std::bit_cast<std::uint32_t>(value);
  const std::uint32_t magnitude = bits & detail::kMagnitudeMask;
  if (code == Code::e2m1) {
    const std::uint32_t nearest = magnitude < detail::kInfinityBits ? detail::nearest_code<1, 1>(magnitude) : 7;
    return static_cast<std::uint8_t>(bits >> 31 << 3 | (nearest < 7 ? nearest : 7));
  }
  const bool fp6 = code == Code::e3m2;
  if (!fp6 && magnitude > detail::kInfinityBits) return 0x7f;
  const std::uint32_t nearest = fp6 ? detail::nearest_code<2, 3>(magnitude) : detail::nearest_code<2, 15>(magnitude);
  const std::uint32_t largest = fp6 ? 0x1f : 0x7b;
  return static_cast<std::uint8_t>((bits >> 31 << (fp6 ? 5 : 7)) | (nearest < largest ? nearest : largest));
}

/// Of the values that share a scale. NaNs are left out.
struct Range {
  float least = HUGE_VALF;
  float greatest = -HUGE_VALF;

  NIBBLEBENCH_HOST_DEVICE void merge(Range other) {
    least = other.least < least ? other.least : least;
    greatest = other.greatest > greatest ? other.greatest : greatest;
  }

  NIBBLEBENCH_HOST_DEVICE void add(float value) { merge({value, value}); }
  [[nodiscard]] NIBBLEBENCH_HOST_DEVICE float amax() const { return fmaxf(-least, greatest); }
};

/// Takes values to codes and back.
struct Scaling {
  float scale = 1;
  float inverse = 1;
  float zero = 0;
};

NIBBLEBENCH_HOST_DEVICE inline float next_power_of_two(float value) {
  return std::bit_cast<float>((std::bit_cast<std::uint32_t>(value) + 0x007fffffU) & detail::kInfinityBits);
}

/// For the rules symmetric, asymmetric, fp8 and intx, which include those of all activations. Symmetric and fp8 read
/// only the range's amax, so Range{-amax, amax} will do.
NIBBLEBENCH_HOST_DEVICE inline Scaling scaling_of(const Format& format, DType dtype, Range range) {
  if (format.static_scale != 0) {
    return {format.static_scale, 1 / format.static_scale,
            format.zero == Zero::integer ? format.static_zero : format.fixed_zero()};
  }
  if (format.scale_type != ScaleType::layer) dtype = DType::f32;
  float span = range.amax();
  float steps = format.code == Code::integer ? format.highest() - format.lowest() : format.largest();
  if (format.zero == Zero::integer) range.add(0);
  if (format.rule == Rule::symmetric) steps /= 2;
  if (format.rule == Rule::asymmetric || format.rule == Rule::intx) {
    span = round_if_finite(dtype, range.greatest - range.least);
  }
  float scale = fmaxf(round_to(dtype, span / steps), round_to(dtype, format.least_scale));
  const float zero = format.zero == Zero::integer
                         ? clamped(-rintf(round_to(dtype, range.least / scale)), 0, format.highest())
                         : format.fixed_zero();
  if (format.rule == Rule::intx) scale = round_to(DType::bf16, scale);
  if (format.scale_type == ScaleType::e8m0) scale = next_power_of_two(scale);
  return {scale, format.wide ? 1 / scale : round_if_finite(dtype, 1 / scale), zero};
}

/// For the same rules.
NIBBLEBENCH_HOST_DEVICE inline std::uint8_t encode(const Format& format, DType dtype, Scaling scaling, float value) {
  const float scaled = format.scale_type != ScaleType::layer
                           ? value / scaling.scale
                           : round_to(format.wide ? DType::f32 : dtype, times(value, scaling.inverse));
  if (format.code != Code::integer) return float_code(format.code, scaled);
  return static_cast<std::uint8_t>(clamped(rintf(scaled) + scaling.zero, format.lowest(), format.highest()));
}

constexpr float kNormEpsilon = 1e-5F;

/// LayerNorm, or without the centring RMSNorm.
struct Norm {
  bool centres = true;
  float epsilon = kNormEpsilon;
  ConstView weight;  ///< [1, K] in T, or empty.
};

/// A token's statistics under a norm.
struct Moments {
  float mean = 0;
  float inverse_deviation = 1;  ///< 1 / sqrt(variance + epsilon)
};

/// What the product, or the activation quantizer, takes in place of `value`. It rounds twice, as transformers does.
NIBBLEBENCH_HOST_DEVICE inline float normalized(DType dtype, Moments moments, float value, float weight = 1) {
  return round_to(dtype, times(round_to(dtype, times(value - moments.mean, moments.inverse_deviation)), weight));
}

}  // namespace nibblebench::quant
