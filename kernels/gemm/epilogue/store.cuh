// How accumulators reach y: from registers, or where K is split as partial sums that are added in a fixed order.
#pragma once

#include <cstdint>

#include "nibblebench/gemm/epilogue/writers.cuh"
#include "nibblebench/gemm/heuristics/tiling.hpp"
#include "nibblebench/ptx/warp.cuh"

namespace nibblebench::gemm {

/// The corner of y at which a tile starts, and where the rows that it may write end.
struct OutputTile {
  int first_channel;
  int first_token;
  int end_token;
};

/// A lane's accumulators of one MMA: its first channel for its two tokens, then its second channel.
template <class Accumulator>
__device__ inline float4 as_quad(const Accumulator (&acc)[4]) {
  return {static_cast<float>(acc[0]), static_cast<float>(acc[1]), static_cast<float>(acc[2]),
          static_cast<float>(acc[3])};
}

template <class E>
__device__ inline void prefetch_terms(const E& epilogue, const View& y, int first_channel, int channels) {
  const int channel = static_cast<int>(threadIdx.x) * 8;
  if (channel < min(channels, static_cast<int>(y.cols) - first_channel)) epilogue.prefetch(first_channel + channel);
}

/// The scales of a tile's tokens, dealt out over a warp. Each lane loading its own would take far more registers.
template <class E, int TokenTiles>
class DealtTokenScales {
 public:
  __device__ DealtTokenScales(const E& epilogue, const OutputTile& tile) {
#pragma unroll
    for (int i = 0; i < kWords; ++i) {
      dealt_[i] = epilogue.token_scale(tile.first_token + kWarpSize * i + lane_index(), tile.end_token);
    }
  }

  /// For the first or the second of the lane's two tokens in an MMA.
  [[nodiscard]] __device__ float of(int token_tile, int second) const {
    if constexpr (!E::kAny) return 1;
    return __shfl_sync(~0U, dealt_[token_tile / 4], token_tile % 4 * 8 + lane_index() % 4 * 2 + second);
  }

 private:
  static constexpr int kWords = ceil_div(TokenTiles, 4);

  float dealt_[kWords];
};

/// Stores a warp tile's whole sums from its registers. It neither gates nor adds.
template <class E, class Accumulator, int TokenTiles>
__device__ inline void store_from_registers(const Accumulator (&acc)[TokenTiles][4], const E& epilogue, const View& y,
                                            const OutputTile& tile) {
  const int channel = tile.first_channel + lane_index() / 4 * 2;
  const ChannelTerms terms = epilogue.terms(channel, static_cast<int>(y.cols));
  const ColumnWriter writer(y, channel, tile.end_token);
  const auto token_of = [&](int i) { return tile.first_token + lane_index() % 4 * 2 + i / 2 * 8 + i % 2; };
  const DealtTokenScales<E, TokenTiles> scales(epilogue, tile);
  std::uint32_t pairs[2 * TokenTiles];
#pragma unroll
  for (int i = 0; i < 2 * TokenTiles; ++i) {
    pairs[i] = epilogue.affine(terms, acc[i / 2][i % 2], acc[i / 2][2 + i % 2], scales.of(i / 2, i % 2));
  }
  epilogue.activate(pairs);
#pragma unroll
  for (int i = 0; i < 2 * TokenTiles; ++i) writer.store(token_of(i), pairs[i]);
}

/// Puts a warp's accumulators for neighbouring warp tiles among the partial sums of its block.
template <class Accumulator, int WarpTiles, int TokenTiles>
__device__ inline void store_partials(const Accumulator (&acc)[WarpTiles][TokenTiles][4], std::uint8_t* partials,
                                      const PartialLayout& layout, int source, int first_warp_tile) {
  const int lane = lane_index();
#pragma unroll
  for (int w = 0; w < WarpTiles; ++w) {
#pragma unroll
    for (int tile = 0; tile < TokenTiles; ++tile) {
      const int offset = layout.offset(source, 4 * tile + lane % 4, 8 * (first_warp_tile + w) + lane / 4);
      *reinterpret_cast<float4*>(partials + offset) = as_quad(acc[w][tile]);
    }
  }
}

/// The part of a tile whose partial sums a block holds: rank `rank` of `split` has every split-th pair of tokens.
struct OutputShare : OutputTile {
  int token_step;  ///< From one of its pairs to the next.
  int token_pairs;

  __device__ OutputShare(const OutputTile& tile, int tokens, int rank = 0, Divisor split = Divisor())
      : OutputTile{tile.first_channel, tile.first_token + 2 * rank, tile.end_token},
        token_step(2 * split.value()),
        token_pairs((ceil_div(min(tokens, tile.end_token - tile.first_token), 2) - rank + split.value() - 1) / split) {}
};

/// How much of the epilogue's second step a loop has.
enum class Finishing : std::uint8_t { none, residual, all };

/// Each thread takes `Batch` token pairs at a time, so that their loads overlap.
template <int Batch, Finishing Finishes, class E>
__device__ inline void reduce_with(const E& epilogue, const ChannelTerms& terms, const ColumnWriter& writer,
                                   const std::uint8_t* partials, const PartialLayout& layout, const OutputShare& share,
                                   int threads) {
  const int thread = static_cast<int>(threadIdx.x);
  const int channel_pair = thread % layout.channel_pairs;
  const int apart = threads / layout.channel_pairs;
#pragma unroll 1
  for (int first = thread / layout.channel_pairs; first < share.token_pairs; first += Batch * apart) {
    const auto token_of = [&](int i) { return share.first_token + (first + i * apart) * share.token_step; };
    std::uint32_t residuals[Batch][2] = {};
    if (Finishes != Finishing::none && epilogue.adds()) {
#pragma unroll
      for (int i = 0; i < 2 * Batch; ++i) {
        if (first + i / 2 * apart < share.token_pairs)
          residuals[i / 2][i % 2] = writer.residual(epilogue, token_of(i / 2) + i % 2);
      }
    }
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
      const int token = token_of(i);
      std::uint32_t pairs[] = {
          epilogue.affine(terms, sums[i].x, sums[i].z, epilogue.token_scale(token, share.end_token)),
          epilogue.affine(terms, sums[i].y, sums[i].w, epilogue.token_scale(token + 1, share.end_token))};
      if constexpr (Finishes == Finishing::all) {
        writer.finish(epilogue, token, 1, pairs, residuals[i]);
      } else if constexpr (Finishes == Finishing::residual) {
        writer.add_and_store(epilogue, token, 1, pairs, residuals[i]);
      } else {
        writer.store(token, pairs[0]);
        writer.store(token + 1, pairs[1]);
      }
    }
  }
}

/// For the block's first `threads` threads, a multiple of the layout's channel pairs. The usual case has a short loop
/// of its own, as a small kernel waits for each instruction that it jumps to.
template <int Batch, class E>
__device__ inline void reduce_and_store(const E& epilogue, const View& y, const std::uint8_t* partials,
                                        const PartialLayout& layout, const OutputShare& share, int threads) {
  const int channel = share.first_channel + 2 * (static_cast<int>(threadIdx.x) % layout.channel_pairs);
  const ChannelTerms terms = epilogue.terms(channel, static_cast<int>(y.cols));
  const ColumnWriter writer(y, channel, share.end_token);
  constexpr Finishing kUsual = Batch == 1 ? Finishing::none : Finishing::residual;
  if (!epilogue.transforms() && (Batch > 1 || !epilogue.adds())) {
    reduce_with<Batch, kUsual>(epilogue, terms, writer, partials, layout, share, threads);
  } else {
    reduce_with<1, Finishing::all>(epilogue, terms, writer, partials, layout, share, threads);
  }
}

}  // namespace nibblebench::gemm
