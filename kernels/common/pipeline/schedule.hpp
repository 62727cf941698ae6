// Which thread block multiplies what, and in which order. Host and device code, tested on the host.
#pragma once

#include <algorithm>
#include <cstdint>

#include "nibblebench/common/divisor.hpp"
#include "nibblebench/common/pipeline/tiling.hpp"

namespace nibblebench::pipeline {

/// Orders tiles so that those that run together share operands in L2: down a band of tokens, then across the channels.
struct TileOrder {
  int count;
  int last_band;
  Divisor band_tiles;
  Divisor height;  ///< Of a band, in token tiles.
  Divisor last_height;

  struct Place {
    int token_tile;
    int channel_tile;
  };

  [[nodiscard]] NIBBLEBENCH_HOST_DEVICE constexpr Place place(int index) const {
    const int band = index / band_tiles;
    const int within = index % band_tiles;
    const Divisor rows = band == last_band ? last_height : height;
    return {band * height.value() + within % rows, within / rows};
  }
};

constexpr TileOrder tile_order(const Tiling& tiling, std::int64_t m, std::int64_t n) {
  constexpr int kBandTokens = 1024;
  const auto token_tiles = static_cast<int>(ceil_div(m, tiling.tokens));
  const auto channel_tiles = static_cast<int>(ceil_div(n, tiling.channels));
  const int height = std::min(token_tiles, kBandTokens / tiling.tokens);
  const int last_band = (token_tiles - 1) / height;
  return {token_tiles * channel_tiles, last_band, Divisor(height * channel_tiles), Divisor(height),
          Divisor(token_tiles - last_band * height)};
}

/// A run of one tile's steps.
struct Segment {
  int tile = 0;
  int first_step = 0;
  int steps = 0;  ///< 0 once a block has no more work.
};

/// Clusters take the first `whole_tiles` in turn, each block of a cluster its share of the steps. The steps of the
/// remaining tiles are dealt out in even runs. A block works through its run backwards: it first does the head of a
/// tile and hands those sums to the next block, and last continues from the sums of the previous block. So a block
/// waits only for one that started before it, and a tile's steps are summed in the order of K.
struct Schedule {
  int clusters;
  int whole_tiles;
  int run;          ///< Steps.
  int longer_runs;  ///< How many of the runs have one step more.
  Divisor split;
  Divisor steps;

  [[nodiscard]] constexpr int blocks() const { return clusters * split.value(); }

  /// A block's place in its work.
  struct Cursor {
    int next_tile;
    int rank;
    int run_start;
    int run_end;
  };

  [[nodiscard]] NIBBLEBENCH_HOST_DEVICE constexpr Cursor start(int block) const {
    const int first = block * run + (block < longer_runs ? block : longer_runs);
    return {block / split, block % split, first, first + run + (block < longer_runs ? 1 : 0)};
  }

  NIBBLEBENCH_HOST_DEVICE constexpr Segment next(Cursor& at) const {
    if (at.next_tile < whole_tiles) {
      const int first = steps.value() * at.rank / split;
      at.next_tile += clusters;
      return {at.next_tile - clusters, first, steps.value() * (at.rank + 1) / split - first};
    }
    if (at.run_end == at.run_start) return {};
    const int tile = (at.run_end - 1) / steps;
    const int tile_start = tile * steps.value();
    const int first = tile_start > at.run_start ? tile_start : at.run_start;
    const Segment segment{whole_tiles + tile, first - tile_start, at.run_end - first};
    at.run_end = first;
    return segment;
  }
};

constexpr Schedule schedule_of(const Tiling& tiling, int tiles, int steps, int processors) {
  const int clusters = is_persistent(tiling.kernel) ? std::min(tiles, processors) : tiles;
  const int cut_tiles = tiling.kernel == Kernel::balanced ? clusters + tiles % clusters : 0;
  const int cut_steps = cut_tiles * steps;
  return {clusters,      tiles - cut_tiles, cut_steps / clusters, cut_steps % clusters, Divisor(tiling.split),
          Divisor(steps)};
}

}  // namespace nibblebench::pipeline
