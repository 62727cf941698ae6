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
  const int height = static_cast<int>(ceil_div(token_tiles, ceil_div(m, kBandTokens)));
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
/// remaining tiles are dealt out in even runs. A block works through its run backwards, so only the first segment can
/// leave a tile unfinished: it hands those sums over. The block that has a tile's last step adds, to its own, the sums
/// of the blocks before it. So a block waits only for ones that started earlier, and the order of a sum is fixed.
struct Schedule {
  int clusters;
  int whole_tiles;
  int run;          ///< Steps.
  int longer_runs;  ///< How many of the runs have one step more.
  Divisor split;
  Divisor steps;

  [[nodiscard]] constexpr int blocks() const { return clusters * split.value(); }

  [[nodiscard]] NIBBLEBENCH_HOST_DEVICE constexpr int run_of(int block) const {
    return run + (block < longer_runs ? 1 : 0);
  }

  [[nodiscard]] NIBBLEBENCH_HOST_DEVICE constexpr bool finishes(const Segment& segment) const {
    return segment.first_step + segment.steps == steps.value();
  }

  /// Whether a block's run ends inside a tile.
  [[nodiscard]] NIBBLEBENCH_HOST_DEVICE constexpr bool gives(int block) const {
    return run_of(block) > 0 && start(block).run_end % steps != 0;
  }

  /// Calls visit(giver) for each block that has some of the steps before a segment of this block's, nearest first.
  template <class Visit>
  NIBBLEBENCH_HOST_DEVICE constexpr void for_each_giver(int block, const Segment& segment, const Visit& visit) const {
    for (int before = segment.first_step; before > 0; before -= run_of(block)) visit(--block);
  }

  /// A block's place in its work.
  struct Cursor {
    int next_tile;
    int rank;
    int run_start;
    int run_end;
  };

  [[nodiscard]] NIBBLEBENCH_HOST_DEVICE constexpr Cursor start(int block) const {
    const int first = block * run + (block < longer_runs ? block : longer_runs);
    return {block / split, block % split, first, first + run_of(block)};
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

  /// Of a block's segments, only this one can be handed sums.
  [[nodiscard]] NIBBLEBENCH_HOST_DEVICE constexpr Segment last_of_run(int block) const {
    const Cursor at = start(block);
    const int first_step = at.run_start % steps;
    const int left = steps.value() - first_step;
    return {whole_tiles + at.run_start / steps, first_step, left < run_of(block) ? left : run_of(block)};
  }
};

/// SMs on cut tiles are at different places along K and share little in L2, so only the last round is cut; and the one
/// before it too if many SMs would otherwise share a tile.
constexpr int balanced_cut_tiles(int tiles, int processors) {
  const int last_round = tiles % processors;
  return tiles < processors || last_round == 0 || 2 * last_round >= processors ? last_round : processors + last_round;
}

constexpr Schedule schedule_of(const Tiling& tiling, int tiles, int steps, int processors) {
  const bool balanced = tiling.kernel == Kernel::balanced;
  int clusters = tiles;
  if (is_persistent(tiling.kernel)) clusters = balanced ? processors : std::min(tiles, processors);
  const int cut_tiles = balanced ? balanced_cut_tiles(tiles, processors) : 0;
  const int cut_steps = cut_tiles * steps;
  return {clusters,      tiles - cut_tiles, cut_steps / clusters, cut_steps % clusters, Divisor(tiling.split),
          Divisor(steps)};
}

}  // namespace nibblebench::pipeline
