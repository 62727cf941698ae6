// The last stage of a kernel that splits K: add up partial sums in a fixed order, finish them, round once and store.
#pragma once

#include <cstdint>

#include "nibblebench/common/cuda/mma.cuh"
#include "nibblebench/common/pipeline/tiling.hpp"

namespace nibblebench::pipeline {

/// A lane's sums of one multiply: its first channel for its two tokens, then its second channel.
template <class Sum>
__device__ inline float4 as_quad(const Sum (&sums)[4]) {
  return {static_cast<float>(sums[0]), static_cast<float>(sums[1]), static_cast<float>(sums[2]),
          static_cast<float>(sums[3])};
}

/// One token of a quad, as two outputs. `token` may be past the end of y.
template <class F>
__device__ inline std::uint32_t finish_pair(const typename F::Finish& finish, const float4& quad, int second, int token,
                                            const View& y) {
  const float2 sums = second == 0 ? float2{quad.x, quad.z} : float2{quad.y, quad.w};
  return finish(sums, min(token + second, static_cast<int>(y.rows) - 1));
}

/// Starts what Finish will read on its way, so that the epilogue does not wait for DRAM.
template <class F>
__device__ inline void prefetch_finish(const typename F::Parameters& parameters, const View& y, int first_channel,
                                       int channels) {
  const int channel = static_cast<int>(threadIdx.x) * 8;
  if (channel < min(channels, static_cast<int>(y.cols) - first_channel)) {
    F::Finish::prefetch(parameters, first_channel + channel);
  }
}

/// Writes two neighbouring channels of y, as far as it has them, in one access where they are aligned.
class ColumnWriter {
 public:
  __device__ ColumnWriter(const View& y, int channel)
      : column_(static_cast<std::uint16_t*>(y.data) + channel),
        stride_(y.stride),
        tokens_(channel < y.cols ? static_cast<int>(y.rows) : 0),
        both_(channel + 1 < y.cols),
        aligned_(both_ && (reinterpret_cast<std::uintptr_t>(y.data) / 2 | y.stride) % 2 == 0) {}

  __device__ void store(int token, std::uint32_t pair) const {
    std::uint16_t* to = column_ + token * stride_;
    const bool present = token < tokens_;
    if (present && aligned_) *reinterpret_cast<std::uint32_t*>(to) = pair;
    if (present && !aligned_) to[0] = static_cast<std::uint16_t>(pair);
    if (present && !aligned_ && both_) to[1] = static_cast<std::uint16_t>(pair >> 16);
  }

 private:
  std::uint16_t* column_;
  std::int64_t stride_;
  int tokens_;
  bool both_;
  bool aligned_;
};

/// Stores the whole sums of a warp's strip from its registers. `channel` is the lane's first.
template <class F, class Sum, int TokenTiles>
__device__ inline void store_strip(const Sum (&sums)[TokenTiles][4], const typename F::Parameters& parameters,
                                   const View& y, int channel, int first_token) {
  const typename F::Finish finish(parameters, channel, static_cast<int>(y.cols));
  const ColumnWriter writer(y, channel);
  const auto token_of = [&](int i) { return first_token + i / 2 * 8 + static_cast<int>(threadIdx.x % 4) * 2; };
  // All are finished first, or each of Finish's loads would wait behind the previous store.
  std::uint32_t pairs[2 * TokenTiles];
#pragma unroll
  for (int i = 0; i < 2 * TokenTiles; ++i)
    pairs[i] = finish_pair<F>(finish, as_quad(sums[i / 2]), i % 2, token_of(i), y);
#pragma unroll
  for (int i = 0; i < 2 * TokenTiles; ++i) writer.store(token_of(i) + i % 2, pairs[i]);
}

/// Puts a warp's sums for neighbouring strips among the partial sums of its block.
template <class Sum, int Strips, int TokenTiles>
__device__ inline void store_partials(const Sum (&sums)[Strips][TokenTiles][4], std::uint8_t* partials,
                                      const PartialLayout& layout, int source, int first_strip) {
  const int lane = static_cast<int>(threadIdx.x % kWarpSize);
#pragma unroll
  for (int s = 0; s < Strips; ++s) {
#pragma unroll
    for (int tile = 0; tile < TokenTiles; ++tile) {
      const int offset = layout.offset(source, 4 * tile + lane % 4, 8 * (first_strip + s) + lane / 4);
      *reinterpret_cast<float4*>(partials + offset) = as_quad(sums[s][tile]);
    }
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

/// For the block's first `threads` threads, a multiple of the layout's channel pairs. Each takes `Batch` token pairs
/// at a time, so that their loads overlap.
template <class F, int Batch>
__device__ inline void reduce_and_store(const typename F::Parameters& parameters, const View& y,
                                        const std::uint8_t* partials, const PartialLayout& layout,
                                        const OutputShare& share, int threads) {
  const int thread = static_cast<int>(threadIdx.x);
  const int channel_pair = thread % layout.channel_pairs;
  const int channel = share.first_channel + 2 * channel_pair;
  const int apart = threads / layout.channel_pairs;
  const typename F::Finish finish(parameters, channel, static_cast<int>(y.cols));
  const ColumnWriter writer(y, channel);
#pragma unroll 1
  for (int first = thread / layout.channel_pairs; first < share.token_pairs; first += Batch * apart) {
    float4 sums[Batch] = {};
#pragma unroll(4 / Batch)
    for (int source = 0; source < layout.sources; ++source) {
#pragma unroll
      for (int i = 0; i < Batch; ++i) {
        const int pair = min(first + i * apart, share.token_pairs - 1);
        const float4 part = *reinterpret_cast<const float4*>(partials + layout.offset(source, pair, channel_pair));
        sums[i] = {sums[i].x + part.x, sums[i].y + part.y, sums[i].z + part.z, sums[i].w + part.w};
      }
    }
#pragma unroll
    for (int i = 0; i < Batch; ++i) {
      if (first + i * apart >= share.token_pairs) break;
      const int token = share.first_token + (first + i * apart) * share.token_step;
      writer.store(token, finish_pair<F>(finish, sums[i], 0, token, y));
      writer.store(token + 1, finish_pair<F>(finish, sums[i], 1, token, y));
    }
  }
}

}  // namespace nibblebench::pipeline
