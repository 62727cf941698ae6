// The per-element steps of making, quantizing, dequantizing and sorting weights, for for_each on either device.
#pragma once

#include <bit>
#include <cmath>
#include <cstdint>

#include "nibblebench/core/int4_weights.hpp"
#include "nibblebench/core/random.hpp"

namespace nibblebench::w4a16 {

/// Cell (channel, group): a scale that differs from its neighbours', and an offset that centres the weights on zero.
struct DrawGroup {
  View scales;
  View offsets;
  ZeroPoint zero_point;
  std::uint64_t seed;

  NIBBLEBENCH_HOST_DEVICE void operator()(std::int64_t n, std::int64_t group) const {
    const auto index = static_cast<std::uint64_t>(n * scales.cols + group);
    const float scale = Normal{0.004F, 0.001F}(random_bits(seed, 2 * index));
    const float zero = Normal{7.5F, 1.0F}(random_bits(seed, 2 * index + 1));
    store(scales, n, group, scale);
    if (!offsets.empty()) store(offsets, n, group, zero_point == ZeroPoint::shift ? -zero * scale : rintf(zero));
  }
};

/// Cell (channel, group). Every step rounds to the layer's type, as optimum-quanto's do.
struct QuantizeGroup {
  ConstView w;
  std::int64_t group_size;  ///< Even, or the whole channel, so that no two groups share a byte.
  View codes;
  View scales;
  View shifts;

  NIBBLEBENCH_HOST_DEVICE void operator()(std::int64_t n, std::int64_t group) const {
    const DType dtype = scales.dtype;
    const std::int64_t first = group * group_size;
    const std::int64_t end = first + group_size < w.cols ? first + group_size : w.cols;
    float low = INFINITY;
    float high = -INFINITY;
    for (std::int64_t k = first; k < end; ++k) {
      const float value = round_to(dtype, load(w, n, k));
      low = fminf(low, value);
      high = fmaxf(high, value);
    }
    const float scale = round_to(dtype, difference(high, low) / 15);
    store(scales, n, group, scale);
    store(shifts, n, group, low);
    for (std::int64_t k = first; k < end; ++k) {
      const float steps = scale > 0 ? round_to(dtype, difference(round_to(dtype, load(w, n, k)), low) / scale) : 0;
      const auto code = static_cast<int>(fminf(rintf(steps), 15));
      std::uint8_t& pair = codes.row<std::uint8_t>(n)[k / 2];
      pair = static_cast<std::uint8_t>(k % 2 == 0 ? code : pair | code << 4);
    }
  }

  // Stays in f32 where the type would overflow.
  [[nodiscard]] NIBBLEBENCH_HOST_DEVICE float difference(float high, float low) const {
    const float rounded = round_to(scales.dtype, high - low);
    return rounded < INFINITY ? rounded : high - low;
  }
};

/// Cell (row of `dense`, input).
struct DequantizeWeight {
  Int4View weights;
  std::int64_t first_channel;
  View dense;

  NIBBLEBENCH_HOST_DEVICE void operator()(std::int64_t row, std::int64_t k) const {
    const std::int64_t n = first_channel + row;
    const bool rounds_twice = weights.zero_point == ZeroPoint::shift && dense.dtype != DType::f32;
    store(dense, row, k, rounds_twice ? shifted_weight_rounded_to_odd(n, k) : weight_at(weights, n, k));
  }

  // An inexact f32 with its last bit set cannot pass for a tie, so rounding it again equals rounding once.
  [[nodiscard]] NIBBLEBENCH_HOST_DEVICE float shifted_weight_rounded_to_odd(std::int64_t n, std::int64_t k) const {
    const std::int64_t group = group_at(weights, k);
    const float product = static_cast<float>(code_at(weights, n, k)) * load(weights.scales, n, group);  // exact
    const float shift = load(weights.offsets, n, group);
    const float sum = product + shift;
    const float lost = fabsf(product) >= fabsf(shift) ? shift - (sum - product) : product - (sum - shift);
    if (!(fabsf(lost) > 0 && fabsf(sum) < INFINITY)) return sum;
    const std::uint32_t towards_zero = std::bit_cast<std::uint32_t>(sum) - ((lost < 0) != (sum < 0) ? 1 : 0);
    return std::bit_cast<float>(towards_zero | 1);
  }
};

/// Cell (channel, pair of sorted inputs): their codes, and the scale and offset of a group that starts there.
struct SortCodes {
  Int4View from;
  const std::int32_t* order;  ///< The original input at each sorted place; negative for padding.
  std::int64_t sorted_k;
  std::int64_t sorted_group;
  View codes;
  View scales;
  View offsets;

  NIBBLEBENCH_HOST_DEVICE void operator()(std::int64_t n, std::int64_t pair) const {
    const std::int64_t k = 2 * pair;
    codes.row<std::uint8_t>(n)[pair] = static_cast<std::uint8_t>(sorted_code(n, k) | sorted_code(n, k + 1) << 4);
    if (k % sorted_group != 0) return;
    const std::int64_t group = group_at(from, order[k]);
    store(scales, n, k / sorted_group, load(from.scales, n, group));
    if (!offsets.empty()) store(offsets, n, k / sorted_group, load(from.offsets, n, group));
  }

  [[nodiscard]] NIBBLEBENCH_HOST_DEVICE int sorted_code(std::int64_t n, std::int64_t k) const {
    return k < sorted_k && order[k] >= 0 ? code_at(from, n, order[k]) : 0;
  }
};

}  // namespace nibblebench::w4a16
