// Counter-based random numbers: element i depends on (seed, i) alone, so any device and thread count gives the same
// data.
#pragma once

#include <cmath>
#include <cstdint>

#include "nibblebench/core/tensor.hpp"

namespace nibblebench {

NIBBLEBENCH_HOST_DEVICE constexpr std::uint64_t random_bits(std::uint64_t seed, std::uint64_t index) {
  // SplitMix64's constants.
  std::uint64_t x = seed * 0xd1342543de82ef95ULL + (index + 1) * 0x9e3779b97f4a7c15ULL;
  x = (x ^ (x >> 30)) * 0xbf58476d1ce4e5b9ULL;
  x = (x ^ (x >> 27)) * 0x94d049bb133111ebULL;
  return x ^ (x >> 31);
}

/// A bell curve: the sum of four uniform draws, which needs no function that rounds differently on a GPU.
struct Normal {
  float mean = 0;
  float deviation = 1;

  NIBBLEBENCH_HOST_DEVICE float operator()(std::uint64_t bits) const {
    const auto sum =
        static_cast<int>((bits & 0xffff) + ((bits >> 16) & 0xffff) + ((bits >> 32) & 0xffff) + (bits >> 48));
    constexpr float kCentre = 2 * 65535.0F + 0.5F;  // between two sums, so that no draw is zero
    constexpr float kDeviationOfSum = 37837.2F;
    return fmaf(static_cast<float>(sum) - kCentre, deviation / kDeviationOfSum, mean);
  }
};

/// Draws one element: from `normal` for an activation type, and uniformly for u8.
NIBBLEBENCH_HOST_DEVICE inline void draw_element(View view, std::int64_t row, std::int64_t col, std::uint64_t seed,
                                                 Normal normal) {
  const std::uint64_t bits = random_bits(seed, static_cast<std::uint64_t>(row * view.cols + col));
  if (view.dtype == DType::u8) {
    view.row<std::uint8_t>(row)[col] = static_cast<std::uint8_t>(bits);
    return;
  }
  constexpr float kSmallestF16 = 0x1p-24F;
  const float value = normal(bits);
  const bool underflows = view.dtype == DType::f16 && fabsf(value) < kSmallestF16;
  store(view, row, col, underflows ? copysignf(kSmallestF16, value) : value);
}

}  // namespace nibblebench
