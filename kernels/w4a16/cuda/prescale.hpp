// A shorter way to decode, with the same results. A nibble masked out of its word is a subnormal float, q·2⁻ᵖ, so one
// multiply-add with a scale 2ᵖ times as large gives q·s + shift, rounded once. To keep that scale finite, a layer's
// weights are made 2⁻ᵉ times as large and its sums 2ᵉ times. That changes no bit as long as every scale and shift is a
// multiple of 2ᵉ times the smallest subnormal; other layers, and integer zeros, take the general decoder.
#pragma once

#include <cmath>
#include <cstdint>

#include "nibblebench/core/int4_weights.hpp"
#include "nibblebench/device/device.hpp"

namespace nibblebench::w4a16::cuda {

constexpr int kLargestPrescale = 10;

/// The bit at which a word's first nibble lies. An f16 is linear in its low 11 bits, and higher nibbles leave the
/// scales more range; a bf16 is linear in its low 8.
NIBBLEBENCH_HOST_DEVICE constexpr int first_nibble_bit(DType dtype) { return dtype == DType::f16 ? 3 : 0; }

/// The smallest subnormal is 2 to minus this.
NIBBLEBENCH_HOST_DEVICE constexpr int subnormal_exponent(DType dtype) { return dtype == DType::f16 ? 24 : 133; }

/// The p above, for a word's first or second nibble.
NIBBLEBENCH_HOST_DEVICE constexpr int nibble_exponent(DType dtype, int nibble) {
  return subnormal_exponent(dtype) - first_nibble_bit(dtype) - 4 * nibble;
}

/// Exact for symmetric weights too, as their zero is a power of two.
NIBBLEBENCH_HOST_DEVICE inline float shift_at(const Int4View& weights, std::int64_t n, std::int64_t group) {
  const bool symmetric = weights.zero_point == ZeroPoint::symmetric;
  return symmetric ? -8 * load(weights.scales, n, group) : load(weights.offsets, n, group);
}

/// Cell (channel, group): sets the byte of each e that this group rules out.
struct RuleOutPrescales {
  Int4View weights;
  std::uint8_t* ruled_out;

  NIBBLEBENCH_HOST_DEVICE void operator()(std::int64_t n, std::int64_t group) const {
    const float scale = load(weights.scales, n, group);
    const float shift = shift_at(weights, n, group);
    const double smallest_in_one = ldexp(1.0, subnormal_exponent(weights.dtype()));
    constexpr float kLargestShift = 0x1p15F;  // so that no weight overflows at its true size
    for (int e = 0; e <= kLargestPrescale; ++e) {
      const auto is_multiple = [&](float value) {
        const double units = value * smallest_in_one * detail::power_of_two(-e);
        return units == floor(units);
      };
      // In both types the largest finite value is just under 2ᵖ⁻⁵.
      const bool fits = fabsf(scale) * 32 < static_cast<float>(1 << e) && fabsf(shift) < kLargestShift;
      if (ruled_out[e] == 0 && !(fits && is_multiple(scale) && is_multiple(shift))) ruled_out[e] = 1;
    }
  }
};

/// The least e that is exact for these weights, which are on the device, or -1.
int find_prescale(Device& device, const Int4View& weights);

}  // namespace nibblebench::w4a16::cuda
