// The ways in which accumulators leave the registers of Hopper's kernel.
#pragma once

#include "nibblebench/gemm/epilogue/store.cuh"
#include "nibblebench/gemm/mainloop/ring_sm90.cuh"
#include "nibblebench/gemm/scheduler/plan.hpp"
#include "nibblebench/ptx/cluster.cuh"
#include "nibblebench/ptx/tma.cuh"

namespace nibblebench::gemm {

/// Which part of the block's tile a consumer thread has.
struct ThreadCoord {
  int warp;
  int lane;
  int k_slice;
  int first_tile;  ///< Of its warpgroup's weight tiles.

  [[nodiscard]] __device__ int warp_tile() const { return warp % kTileWarps; }

  /// The lane's pair of channels in the block's tile, for its i-th weight tile.
  [[nodiscard]] __device__ int channel_pair(int i) const {
    return ((first_tile + i) * kTileWarps + warp_tile()) * 8 + lane / 4;
  }
};

/// With K split over warpgroups or blocks: every warp sends its accumulators to the block that owns their tokens, over
/// the memory of the ring, and the owner adds and stores them.
template <class E, class Accumulator, int Tiles, int TokenTiles>
__device__ inline void store_split_k(const Accumulator (&acc)[Tiles][TokenTiles][4], const Ring& ring,
                                     std::uint8_t* partials, const E& epilogue, const View& y, const Plan& plan,
                                     const OutputTile& tile, const ThreadCoord& coord) {
  const PartialLayout& layout = plan.partials;
  const Divisor split = plan.schedule.split;
  const int threads = plan.consumer_warps() * kWarpSize;
  const int rank = static_cast<int>(blockIdx.x) % split;
  const OutputShare share(tile, 8 * TokenTiles, rank, split);
  const int source = rank * plan.tiling.k_slices + coord.k_slice;
  const int tokens = tile.end_token - tile.first_token;
  const auto for_each_quad = [&](const auto& visit) {
#pragma unroll
    for (int i = 0; i < TokenTiles; ++i) {
      const int token_pair = 4 * i + coord.lane % 4;
#pragma unroll
      for (int w = 0; w < Tiles; ++w) {
        if (2 * token_pair < tokens) visit(token_pair, coord.channel_pair(w), as_quad(acc[w][i]));
      }
    }
  };

  if (split.value() == 1) {
    ptx::bar_sync(1, threads);
    for_each_quad([&](int token_pair, int channel_pair, float4 quad) {
      *reinterpret_cast<float4*>(partials + layout.offset(source, token_pair, channel_pair)) = quad;
    });
    ptx::bar_sync(1, threads);
  } else {
    const ptx::Mbarrier received = ring.partials_received();
    if (threadIdx.x == 0) {
      received.arrive_expect_tx(layout.sources * share.token_pairs * layout.channel_pairs.value() * 16);
    }
    ptx::cluster_sync();
    for_each_quad([&](int token_pair, int channel_pair, float4 quad) {
      ptx::st_async(ring.output() + layout.offset(source, token_pair / split, channel_pair), quad, received,
                    token_pair % split);
    });
    received.wait(0);
  }
  reduce_and_store<(TokenTiles < 8 ? 1 : 4)>(epilogue, y, partials, layout, share, threads);
}

/// A thread finishes a column of staged vectors, `Count` at a time: from `token` on, whose vector is at `staged`, every
/// `Apart`-th. That must be a multiple of eight, so that all are swizzled alike.
template <int Count, int Apart, class E>
__device__ __forceinline__ void finish_staged(std::uint32_t staged, const E& epilogue, const View& y, int channel,
                                              int token, int end_token) {
  static_assert(Apart % 8 == 0);
  constexpr int kStep = swizzled_offset(Apart, 0);
#pragma unroll 1
  for (; token < end_token; token += Count * Apart, staged += Count * kStep) {
    const int present = ceil_div(end_token - token, Apart);
    uint4 vectors[Count];
#pragma unroll
    for (int i = 0; i < Count; ++i) vectors[i] = ptx::ld_shared<uint4>(staged + (i < present ? i * kStep : 0));
    finish_vectors(epilogue, y, token, Apart, present, channel, vectors);
  }
}

/// A warpgroup finishes a staged weight tile where y or the residual is too loosely aligned for vectors. Final outputs
/// have a loop of their own, in which `Count` tokens' loads overlap. The tile's room is a multiple of those.
template <int Count, class E>
__device__ inline void finish_staged_pairs(std::uint32_t staged, const E& epilogue, const View& y,
                                           const OutputTile& tile, const ThreadCoord& coord) {
  const ColumnWriter writer(y, tile.first_channel + 2 * coord.lane, tile.end_token);
  const auto pair_in = [&](int row) {
    return ptx::ld_shared<std::uint32_t>(staged + swizzled_offset(row, 4 * coord.lane));
  };
  const int rows = tile.end_token - tile.first_token;
  if (epilogue.params.is_affine()) {
#pragma unroll 1
    for (int row = Count * coord.warp_tile(); row < rows; row += Count * kTileWarps) {
      std::uint32_t pairs[Count];
#pragma unroll
      for (int i = 0; i < Count; ++i) pairs[i] = pair_in(row + i);
#pragma unroll
      for (int i = 0; i < Count; ++i) writer.store(tile.first_token + row + i, pairs[i]);
    }
    return;
  }
#pragma unroll 1
  for (int row = coord.warp_tile(); row < rows; row += kTileWarps) {
    std::uint32_t pair[] = {pair_in(row)};
    writer.finish(epilogue, tile.first_token + row, 0, pair, {writer.residual(epilogue, tile.first_token + row)});
  }
}

/// With all of K summed: each warpgroup lays its outputs out in shared memory, at `staged`. Where they are final and
/// aligned, the TMA writes them while the next tile is multiplied.
template <class E, class Accumulator, int Tiles, int TokenTiles>
__device__ inline void stage_and_store(const Accumulator (&acc)[Tiles][TokenTiles][4], std::uint32_t staged,
                                       const E& epilogue, const HopperParams& launch, const OutputTile& tile,
                                       const ThreadCoord& coord) {
  const View& y = launch.params.y;
  const Plan& plan = launch.plan;
  constexpr int kTileBytes = 8 * TokenTiles * kTileChannels * 2;
  const int barrier = 2 + coord.warp / kTileWarps;
  const bool storer = threadIdx.x % kWarpgroupSize == 0;
  ChannelTerms terms[Tiles];
#pragma unroll
  for (int w = 0; w < Tiles; ++w) {
    terms[w] = epilogue.terms(tile.first_channel + 2 * coord.channel_pair(w), static_cast<int>(y.cols));
  }
  const DealtTokenScales<E, TokenTiles> scales(epilogue, tile);
  if (storer) ptx::tma_store_wait_read();
  ptx::bar_sync(barrier, kWarpgroupSize);
#pragma unroll
  for (int second = 0; second < 2; ++second) {
    const int token = 2 * (coord.lane % 4) + second;
    const std::uint32_t to = staged + swizzled_offset(token, 32 * coord.warp_tile() + coord.lane / 4 * 4);
#pragma unroll
    for (int i = 0; i < Tiles * TokenTiles; ++i) {
      const int w = i / TokenTiles;
      const auto& quad = acc[w][i % TokenTiles];
      ptx::st_shared(to + w * kTileBytes + i % TokenTiles * swizzled_offset(8, 0),
                     epilogue.affine(terms[w], quad[second], quad[2 + second], scales.of(i % TokenTiles, second)));
    }
  }
  ptx::fence_proxy_async_shared();
  ptx::bar_sync(barrier, kWarpgroupSize);
#pragma unroll 1
  for (int w = 0; w < Tiles; ++w) {
    const int channel = tile.first_channel + (coord.first_tile + w) * kTileChannels;
    const std::uint32_t from = staged + w * kTileBytes;
    const OutputTile own{channel, tile.first_token, min(tile.end_token, tile.first_token + 8 * TokenTiles)};
    if (plan.maps_y) {
      const CUtensorMap& map = launch.y_maps[tile.first_token == plan.last_first_token ? 1 : 0];
      if (storer) ptx::tma_store_2d(map, tile.first_token, channel, from);
    } else if (plan.aligned_y) {
      const auto vector = static_cast<int>(threadIdx.x % 8);
      const auto row = static_cast<int>(threadIdx.x % kWarpgroupSize / 8);
      if (channel + 8 * vector >= y.cols) continue;
      finish_staged<(TokenTiles > 8 ? 4 : (TokenTiles > 2 ? 2 : 1)), kWarpgroupSize / 8>(
          from + swizzled_offset(row, 16 * vector), epilogue, y, channel + 8 * vector, own.first_token + row,
          own.end_token);
    } else {
      finish_staged_pairs<(TokenTiles > 2 ? 8 : 2)>(from, epilogue, y, own, coord);
    }
  }
}

}  // namespace nibblebench::gemm
