// The last stage of every kernel: add up partial sums in a fixed order, add the bias, round once and store.
#pragma once

#include <cstdint>

#include "nibblebench/common/cuda/mma.cuh"
#include "nibblebench/w4a16/cuda/kernels.hpp"

namespace nibblebench::w4a16::cuda {

/// A lane's four sums of one multiply: (first channel, first token), (first, second), (second, first), (second,
/// second).
__device__ inline float4 as_quad(const float (&sums)[4]) { return {sums[0], sums[1], sums[2], sums[3]}; }

/// Starts a tile's bias on its way, so that the epilogue does not wait for DRAM.
__device__ inline void prefetch_bias(const Operands& operands, int first_channel, int channels) {
  const int channel = first_channel + static_cast<int>(threadIdx.x) * 16;
  if (operands.bias != nullptr && channel < first_channel + channels && channel < operands.y.cols) {
    prefetch_to_l2(static_cast<const std::uint16_t*>(operands.bias) + channel);
  }
}

template <class T>
__device__ inline float2 load_bias(const Operands& operands, int channel) {
  const T* bias = static_cast<const T*>(operands.bias);
  const auto at = [&](int n) { return bias != nullptr && n < operands.y.cols ? static_cast<float>(bias[n]) : 0.0F; };
  return {at(channel), at(channel + 1)};
}

/// Stores channels `channel` and `channel` + 1 of a token, as far as y has them.
__device__ inline void store_channel_pair(const View& y, int token, int channel, std::uint32_t pair) {
  if (token >= y.rows) return;
  std::uint16_t* to = static_cast<std::uint16_t*>(y.data) + token * y.stride + channel;
  const bool both = channel + 1 < y.cols;
  if (both && reinterpret_cast<std::uintptr_t>(to) % 4 == 0) {
    *reinterpret_cast<std::uint32_t*>(to) = pair;
  } else {
    to[0] = static_cast<std::uint16_t>(pair);
    if (both) to[1] = static_cast<std::uint16_t>(pair >> 16);
  }
}

/// The part of y whose partial sums a block holds.
struct OutputShare {
  int first_channel;
  int first_token;
  int token_step;  ///< From one of its token pairs to the next.
  int token_pairs;
};

/// Rank `rank` of `split` has every split-th token pair of a tile, as far as y has them.
__device__ inline OutputShare output_share(const View& y, int first_channel, int first_token, int tokens, int rank = 0,
                                           Divisor split = Divisor()) {
  const int pairs = ceil_div(min(tokens, static_cast<int>(y.rows) - first_token), 2);
  return {first_channel, first_token + 2 * rank, 2 * split.value(), (pairs - rank + split.value() - 1) / split};
}

/// For the block's first `threads` threads, a multiple of the layout's channel pairs.
template <class T>
__device__ inline void reduce_and_store(const Operands& operands, const std::uint8_t* partials,
                                        const PartialLayout& layout, const OutputShare& share, int threads) {
  const int thread = static_cast<int>(threadIdx.x);
  const int channel_pair = thread % layout.channel_pairs;
  const int channel = share.first_channel + 2 * channel_pair;
  if (channel >= operands.y.cols) return;
  const float2 bias = load_bias<T>(operands, channel);
#pragma unroll 2
  for (int pair = thread / layout.channel_pairs; pair < share.token_pairs; pair += threads / layout.channel_pairs) {
    float4 sum{};
#pragma unroll 4
    for (int source = 0; source < layout.sources; ++source) {
      const float4 part = *reinterpret_cast<const float4*>(partials + layout.offset(source, pair, channel_pair));
      sum = {sum.x + part.x, sum.y + part.y, sum.z + part.z, sum.w + part.w};
    }
    const int token = share.first_token + pair * share.token_step;
    store_channel_pair(operands.y, token, channel, round_pair<T>(sum.x + bias.x, sum.z + bias.y));
    store_channel_pair(operands.y, token + 1, channel, round_pair<T>(sum.y + bias.x, sum.w + bias.y));
  }
}

}  // namespace nibblebench::w4a16::cuda
