// Scalar conversions between f32 and the narrow formats, with the same bits on the host and on a GPU.
// They serve references and untimed set-up; kernels use their hardware's conversions.
#pragma once

#include <bit>
#include <cstdint>

#include "nibblebench/core/dtype.hpp"

namespace nibblebench {
namespace detail {

NIBBLEBENCH_HOST_DEVICE constexpr float power_of_two(int exponent) {
  return std::bit_cast<float>(static_cast<std::uint32_t>(exponent + 127) << 23);
}

/// The unsigned code nearest to a finite f32 magnitude, ties to even. It may lie past the format's largest.
template <int Mantissa, int Bias>
NIBBLEBENCH_HOST_DEVICE constexpr std::uint32_t nearest_code(std::uint32_t magnitude) {
  constexpr int kDropped = 23 - Mantissa;
  if (std::bit_cast<float>(magnitude) < power_of_two(1 - Bias)) {
    // The sum's last bit has the weight of the smallest subnormal, so the addition does the rounding.
    constexpr float kAligner = power_of_two(1 - Bias + kDropped);
    return std::bit_cast<std::uint32_t>(std::bit_cast<float>(magnitude) + kAligner) -
           std::bit_cast<std::uint32_t>(kAligner);
  }
  const std::uint32_t rebiased = magnitude - ((127U - Bias) << 23);
  return (rebiased + (1U << (kDropped - 1)) - 1 + ((rebiased >> kDropped) & 1)) >> kDropped;
}

template <int Mantissa, int Bias>
NIBBLEBENCH_HOST_DEVICE constexpr float magnitude_of(std::uint32_t code) {
  if (code < (1U << Mantissa)) return static_cast<float>(code) * power_of_two(1 - Bias - Mantissa);
  return std::bit_cast<float>((code << (23 - Mantissa)) + ((127U - Bias) << 23));
}

constexpr std::uint32_t kInfinityBits = 0x7f800000;
constexpr std::uint32_t kMagnitudeMask = 0x7fffffff;

}  // namespace detail

NIBBLEBENCH_HOST_DEVICE constexpr std::uint16_t f16_from_float(float value) {
  const auto bits = std::bit_cast<std::uint32_t>(value);
  const std::uint32_t magnitude = bits & detail::kMagnitudeMask;
  if (magnitude > detail::kInfinityBits) return 0x7fff;
  const std::uint32_t code = detail::nearest_code<10, 15>(magnitude);
  return static_cast<std::uint16_t>(((bits >> 16) & 0x8000) | (code < 0x7c00 ? code : 0x7c00));
}

NIBBLEBENCH_HOST_DEVICE constexpr float float_from_f16(std::uint16_t bits) {
  const std::uint32_t code = bits & 0x7fffU;
  const float magnitude =
      code < 0x7c00 ? detail::magnitude_of<10, 15>(code) : std::bit_cast<float>(detail::kInfinityBits | (code << 13));
  return (bits & 0x8000) != 0 ? -magnitude : magnitude;
}

NIBBLEBENCH_HOST_DEVICE constexpr std::uint16_t bf16_from_float(float value) {
  const auto bits = std::bit_cast<std::uint32_t>(value);
  if ((bits & detail::kMagnitudeMask) > detail::kInfinityBits) return 0x7fff;
  return static_cast<std::uint16_t>((bits + 0x7fff + ((bits >> 16) & 1)) >> 16);
}

NIBBLEBENCH_HOST_DEVICE constexpr float float_from_bf16(std::uint16_t bits) {
  return std::bit_cast<float>(static_cast<std::uint32_t>(bits) << 16);
}

/// Saturates at ±448; only NaN gives NaN.
NIBBLEBENCH_HOST_DEVICE constexpr std::uint8_t e4m3_from_float(float value) {
  const auto bits = std::bit_cast<std::uint32_t>(value);
  const std::uint32_t magnitude = bits & detail::kMagnitudeMask;
  if (magnitude > detail::kInfinityBits) return 0x7f;
  const std::uint32_t code = detail::nearest_code<3, 7>(magnitude);
  return static_cast<std::uint8_t>(((bits >> 24) & 0x80) | (code < 0x7e ? code : 0x7e));
}

NIBBLEBENCH_HOST_DEVICE constexpr float float_from_e4m3(std::uint8_t bits) {
  const std::uint32_t code = bits & 0x7fU;
  const float magnitude = code < 0x7f ? detail::magnitude_of<3, 7>(code) : std::bit_cast<float>(detail::kMagnitudeMask);
  return (bits & 0x80) != 0 ? -magnitude : magnitude;
}

/// The nearest value of an activation type.
NIBBLEBENCH_HOST_DEVICE constexpr float round_to(DType dtype, float value) {
  if (dtype == DType::f16) return float_from_f16(f16_from_float(value));
  return dtype == DType::bf16 ? float_from_bf16(bf16_from_float(value)) : value;
}

}  // namespace nibblebench
