// How a warpgroup of Hopper's grouped kernel stores its outputs. It must stop at its expert's last row.
#pragma once

#include "nibblebench/gemm/epilogue/experts.cuh"
#include "nibblebench/gemm/epilogue/store_sm90.cuh"
#include "nibblebench/gemm/heuristics/grouped_tiling.hpp"

namespace nibblebench::gemm::grouped {

__device__ inline int rows_of(const OutputTile& tile) { return tile.end_token - tile.first_token; }

/// A thread's rounded sums: by weight tile, by eight tokens, and for its two tokens of those.
template <int Tiles, int TokenTiles>
using Pairs = std::uint32_t[Tiles][TokenTiles][2];

/// So few tokens are not worth two barriers.
constexpr int kMostUnstagedTokens = 32;

/// For the first `Stored` token tiles.
template <int Stored, class E, int Tiles, int TokenTiles>
__device__ __forceinline__ void store_from_registers(const Pairs<Tiles, TokenTiles>& pairs, const E& epilogue,
                                                     const View& y, const OutputTile& tile, const ThreadCoord& coord) {
#pragma unroll
  for (int w = 0; w < Tiles; ++w) {
    const ColumnWriter writer(y, tile.first_channel + 2 * coord.channel_pair(w), tile.end_token);
#pragma unroll
    for (int i = 0; i < Stored; ++i) {
      std::uint32_t own[] = {pairs[w][i][0], pairs[w][i][1]};
      writer.finish(epilogue, tile.first_token + 8 * i + 2 * (coord.lane % 4), 1, own);
    }
  }
}

/// Writes `count` tokens from `first` on to shared memory, where weight tile w's rows start at staged(w).
template <int Tiles, int TokenTiles, class Staged>
__device__ __forceinline__ void lay_out(const Pairs<Tiles, TokenTiles>& pairs, const Staged& staged, int first,
                                        int count, const ThreadCoord& coord) {
#pragma unroll
  for (int i = 0; i < TokenTiles; i += 2) {
    if (static_cast<unsigned>(8 * i - first) >= static_cast<unsigned>(count)) continue;
#pragma unroll
    for (int j = 0; j < 4 * Tiles; ++j) {
      const int place = swizzled_offset(2 * (coord.lane % 4) + j % 2, 32 * coord.warp_tile() + coord.lane / 4 * 4);
      const int token_tile = i + j / 2 % 2;
      ptx::st_shared(staged(j / 4) + (8 * token_tile - first) * 128 + place, pairs[j / 4][token_tile][j % 2]);
    }
  }
}

/// Lays the outputs out in shared memory, as many tokens at a time as there is room for. The TMA stores the second
/// product's whole boxes while the next tile runs. The threads store the rest, in vectors: what is to be gated, and the
/// last few rows.
template <class E, int Tiles, int TokenTiles>
__device__ __forceinline__ void store_rows(const Pairs<Tiles, TokenTiles>& pairs, const Ring& ring, const E& epilogue,
                                           const HopperParams& launch, const OutputTile& tile,
                                           const ThreadCoord& coord) {
  constexpr int kRowsAtOnce = kWarpgroupSize / (8 * Tiles);
  constexpr int kOverlapped = TokenTiles * 8 > kMostNarrowTokens ? 2 : 1;
  const View& y = launch.params.y;
  const int piece = launch.plan.staged_tokens;
  const int barrier = 2 + coord.warp / kTileWarps;
  const auto staged = [&](int w) { return ring.output() + (coord.first_tile + w) * piece * 128; };
  const unsigned thread = threadIdx.x % kWarpgroupSize;
  const auto vector = static_cast<int>(thread % (8 * Tiles));
  const auto own_row = static_cast<int>(thread / (8 * Tiles));
  const int first_channel = tile.first_channel + coord.first_tile * kTileChannels;
#pragma unroll 1
  for (int first = 0; first < rows_of(tile); first += piece) {
    const int count = min(piece, rows_of(tile) - first);
    const int boxed = launch.plan.maps_y ? count & -kStoredBoxRows : 0;
    ptx::tma_store_wait_read();
    ptx::bar_sync(barrier, kWarpgroupSize);
    lay_out(pairs, staged, first, count, coord);
    if (boxed > 0) ptx::fence_proxy_async_shared();
    ptx::bar_sync(barrier, kWarpgroupSize);
#pragma unroll 1
    for (int i = coord.warp_tile(); i < boxed / kStoredBoxRows * Tiles; i += kTileWarps) {
      const int row = i / Tiles * kStoredBoxRows;
      if (ptx::elect_one()) {
        ptx::tma_store_2d(launch.y_maps[0], tile.first_token + first + row, first_channel + i % Tiles * kTileChannels,
                          staged(i % Tiles) + row * 128);
      }
    }
    const int channel = first_channel + 8 * vector;
    if (channel >= y.cols) continue;
    const int token = tile.first_token + first;
    finish_staged<kOverlapped, kRowsAtOnce>(
        staged(vector / 8) + boxed * 128 + swizzled_offset(own_row, vector % 8 * 16), epilogue, y, channel,
        token + boxed + own_row, token + count);
  }
}

}  // namespace nibblebench::gemm::grouped
