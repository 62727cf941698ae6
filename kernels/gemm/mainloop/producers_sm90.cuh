// The warps that fill the ring of Hopper's kernel. Each function loads its part of one work tile's stages.
#pragma once

#include "nibblebench/gemm/mainloop/ring_sm90.cuh"
#include "nibblebench/gemm/scheduler/tiles_sm90.cuh"
#include "nibblebench/ptx/cp_async.cuh"
#include "nibblebench/ptx/pdl.cuh"
#include "nibblebench/ptx/tma.cuh"

namespace nibblebench::gemm {

/// Calls load(k_tile, state) for each of a work tile's stages.
template <class Load>
__device__ inline void for_each_k_tile(const WorkTile& work, const Ring& ring, PipelineState& state, const Load& load) {
  const int end = work.first_k_tile + work.k_tiles;
#pragma unroll 1
  for (int k_tile = work.first_k_tile; k_tile < end; ++k_tile, state.advance(1, ring.stages)) load(k_tile);
}

/// For one thread. Weights are constants, so it does not wait for the previous kernel. Weight tiles past the last
/// channel repeat the last one: their outputs are never stored, but a sparse MMA is undefined on arbitrary bits.
template <bool RowMajor>
__device__ inline void load_weights(const Ring& ring, const HopperParams& launch, const WorkTile& work,
                                    PipelineState& state) {
  const WeightTiles& tiles = launch.params.tiles;
  const int bytes = tiles.tile_bytes;
  const int last = tiles.channel_tiles - 1 - work.first_channel / kTileChannels;
  const int first = work.expert * tiles.channel_tiles + work.first_channel / kTileChannels;
  const std::uint8_t* from = launch.params.weights + tiles.offset(first, work.first_k_tile);
  for_each_k_tile(work, ring, state, [&](int k_tile) {
    const ptx::Mbarrier full = ring.acquire(state, ring.weight_bytes);
#pragma unroll 1
    for (int i = 0; i < launch.plan.tiling.channels / kTileChannels; ++i) {
      const std::uint32_t to = ring.weights(state.slot) + i * bytes;
      if constexpr (RowMajor) {
        ptx::tma_load_5d(to, launch.weights_map, {0, 0, 0, (first + min(i, last)) * kTileWarps, 2 * k_tile}, full);
      } else {
        ptx::tma_load_bytes(to, from + tiles.offset(min(i, last), 0), bytes, full);
      }
    }
    from += bytes;
  });
}

/// For one thread. A k-tile is two boxes, as the swizzle spans 128 bytes. Rows past the last token are left as they
/// are.
__device__ inline void load_activations(const Ring& ring, const HopperParams& launch, const WorkTile& work,
                                        PipelineState& state) {
  constexpr int kBoxColumns = kKTileBytes / 4;
  for_each_k_tile(work, ring, state, [&](int k_tile) {
    const ptx::Mbarrier full = ring.acquire(state, launch.plan.box_tokens * kKTileBytes);
#pragma unroll
    for (int box = 0; box < 2; ++box) {
      ptx::tma_load_2d(ring.activations(state.slot) + box * ring.activation_bytes / 2, launch.x_map, work.first_token,
                       (2 * k_tile + box) * kBoxColumns, full);
    }
  });
}

/// A stage's block scales: for each of its two blocks those of the tokens, and then for each weight tile and block
/// those of its even and odd channels.
struct StageScales {
  std::uint32_t address;
  int tokens;

  [[nodiscard]] __device__ std::uint32_t of_token(int block, int token) const {
    return address + (block * tokens + token) * 4;
  }
  [[nodiscard]] __device__ std::uint32_t of_tile(int tile, int block) const {
    return of_token(2, 4 * tile + 2 * block);
  }

  /// `row` is the token's in x.
  __device__ void load_token(const BlockScales& scales, int k_tile, int token, int row) const {
#pragma unroll
    for (int i = 0; i < 2; ++i) {
      const bool present = 2 * k_tile + i < scales.blocks;
      ptx::cp_async_4(of_token(i, token), scales.of_token(row, present ? 2 * k_tile + i : 0), present ? 4 : 0);
    }
  }

  /// For a whole warp.
  __device__ void load_tiles(const HopperParams& launch, const WorkTile& work, int k_tile, int lane) const {
    if (lane / 4 * kTileChannels >= launch.plan.tiling.channels) return;
    const int tile = min(work.first_channel / kTileChannels + lane / 4, launch.params.tiles.channel_tiles - 1);
    ptx::cp_async_4(of_tile(0, 0) + 4 * lane,
                    launch.params.block_scales.of_tile(work.expert, tile, lane % 2) + 2 * k_tile + lane / 2 % 2);
  }
};

/// For a whole warp, whose every lane arrives. The scales of x may have any strides, which the TMA cannot take.
template <int Tokens>
__device__ inline void load_scales(const Ring& ring, const HopperParams& launch, const WorkTile& work,
                                   PipelineState& state) {
  const int lane = lane_index();
  for_each_k_tile(work, ring, state, [&](int k_tile) {
    const ptx::Mbarrier full = ring.acquire(state);
    const StageScales scales{ring.scales(state.slot), Tokens};
#pragma unroll 1
    for (int token = lane; token < launch.plan.box_tokens; token += kWarpSize) {
      scales.load_token(launch.params.block_scales, k_tile, token, work.first_token + token);
    }
    scales.load_tiles(launch, work, k_tile, lane);
    full.arrive_after_cp_async();
  });
}

}  // namespace nibblebench::gemm
