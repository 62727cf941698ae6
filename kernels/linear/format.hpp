// Number formats and the scalar steps of their quantizers, with the same bits on the host and on a GPU.
// T is the layer's type. Every operation rounds to it, as PyTorch's do, unless a format is "wide".
#pragma once

#include <cmath>
#include <cstdint>

#include "nibblebench/core/float_formats.hpp"

namespace nibblebench::linear {

/// What a stored code is. An integer is stored unsigned: a signed range is moved up by 2^(bits − 1).
enum class Code : std::uint8_t { unquantized, integer, e4m3, e5m2, e3m2 };

/// A value is (its code's number − zero) · scale + shift.
enum class Zero : std::uint8_t {
  fixed,    ///< 2^(bits − 1) for integers, and 0 for floats.
  integer,  ///< Each group has its own, within the range of the codes.
  shift,    ///< Fixed, and each group has a shift.
};

/// How scales and codes are chosen.
enum class Rule : std::uint8_t { none, symmetric, asymmetric, float_zero, hqq, fp8, fp6, qqq, intx };

constexpr std::int64_t kPerRow = -1;
constexpr std::int64_t kPerTensor = -2;
constexpr float kEpsilon = 0x1p-23F;

struct Format {
  Rule rule = Rule::none;
  Code code = Code::unquantized;
  int bits = 0;
  std::int64_t group = kPerRow;  ///< Inputs that share a scale, or one of the two constants.
  Zero zero = Zero::fixed;
  float least_scale = kEpsilon;
  bool wide = false;        ///< The scale is a value of T, but its reciprocal and the product with it are f32.
  bool restricted = false;  ///< The lowest code is unused: −127..127.

  bool operator==(const Format&) const = default;

  [[nodiscard]] NIBBLEBENCH_HOST_DEVICE constexpr bool quantized() const { return code != Code::unquantized; }

  [[nodiscard]] NIBBLEBENCH_HOST_DEVICE constexpr float fixed_zero() const {
    return code == Code::integer ? static_cast<float>(1 << (bits - 1)) : 0;
  }

  /// Of the integer codes.
  [[nodiscard]] NIBBLEBENCH_HOST_DEVICE constexpr float lowest() const { return restricted ? 1 : 0; }
  [[nodiscard]] NIBBLEBENCH_HOST_DEVICE constexpr float highest() const { return static_cast<float>((1 << bits) - 1); }

  /// Of the float codes' numbers.
  [[nodiscard]] NIBBLEBENCH_HOST_DEVICE constexpr float largest() const {
    if (code == Code::e3m2) return 28;
    return code == Code::e4m3 ? 448 : 57344;
  }

  [[nodiscard]] NIBBLEBENCH_HOST_DEVICE constexpr std::int64_t group_length(std::int64_t k) const {
    return group > 0 ? group : k;
  }
};

/// A product that nvcc will not fuse with the next addition.
NIBBLEBENCH_HOST_DEVICE inline float times(float a, float b) {
#ifdef __CUDA_ARCH__
  return __fmul_rn(a, b);
#else
  return a * b;
#endif
}

/// A NaN gives `low`.
NIBBLEBENCH_HOST_DEVICE inline float clamped(float value, float low, float high) {
  if (value > high) return high;
  return value > low ? value : low;
}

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
  const bool fp6 = code == Code::e3m2;
  if (!fp6 && magnitude > detail::kInfinityBits) return 0x7f;
  const std::uint32_t nearest = fp6 ? detail::nearest_code<2, 3>(magnitude) : detail::nearest_code<2, 15>(magnitude);
  const std::uint32_t largest = fp6 ? 0x1f : 0x7b;
  return static_cast<std::uint8_t>((bits >> 31 << (fp6 ? 5 : 7)) | (nearest < largest ? nearest : largest));
}

/// What a code stands for, before its zero and scale.
NIBBLEBENCH_HOST_DEVICE inline float number_of(Code code, std::uint8_t bits) {
  if (code == Code::integer) return bits;
  if (code == Code::e4m3) return float_from_e4m3(bits);
  if (code == Code::e5m2) return float_from_f16(static_cast<std::uint16_t>(bits << 8));
  const float magnitude = detail::magnitude_of<2, 3>(bits & 0x1fU);
  return (bits & 0x20) != 0 ? -magnitude : magnitude;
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

/// For the rules symmetric, asymmetric, fp8 and intx, which include those of all activations. Symmetric and fp8 read
/// only the range's amax, so Range{-amax, amax} will do.
NIBBLEBENCH_HOST_DEVICE inline Scaling scaling_of(const Format& format, DType dtype, Range range) {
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
  return {scale, format.wide ? 1 / scale : round_if_finite(dtype, 1 / scale), zero};
}

/// For the same rules.
NIBBLEBENCH_HOST_DEVICE inline std::uint8_t encode(const Format& format, DType dtype, Scaling scaling, float value) {
  const float scaled = round_to(format.wide ? DType::f32 : dtype, times(value, scaling.inverse));
  if (format.code != Code::integer) return float_code(format.code, scaled);
  return static_cast<std::uint8_t>(clamped(rintf(scaled) + scaling.zero, format.lowest(), format.highest()));
}

constexpr float kNormEpsilon = 1e-5F;

/// A token's statistics under LayerNorm.
struct Moments {
  float mean = 0;
  float inverse_deviation = 1;  ///< 1 / sqrt(variance + kNormEpsilon)
};

/// What the product, or the activation quantizer, takes in place of `value`.
NIBBLEBENCH_HOST_DEVICE inline float normalized(DType dtype, Moments moments, float value) {
  return round_to(dtype, times(value - moments.mean, moments.inverse_deviation));
}

}  // namespace nibblebench::linear
