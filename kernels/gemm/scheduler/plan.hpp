// All that the host works out for a launch of Hopper's kernels, which keep it in constant memory.
#pragma once

#include <cuda.h>

#include "nibblebench/gemm/scheduler/schedule.hpp"

namespace nibblebench::gemm {

struct Plan {
  Tiling tiling;
  TileOrder order;
  Schedule schedule;
  PartialLayout partials;
  Divisor slice_warpgroups;  ///< In each k-slice.
  int box_tokens;            ///< A tile's, or all of them if they are fewer.
  int last_first_token;
  bool aligned_y;     ///< Whether y and any residual have aligned rows.
  bool maps_y;        ///< Whether the TMA stores y.
  bool drains;        ///< See drains_each_k_tile.
  int staged_tokens;  ///< How many tokens' outputs the grouped kernel lays out in shared memory at a time.

  [[nodiscard]] NIBBLEBENCH_HOST_DEVICE constexpr int consumer_warps() const {
    return slice_warpgroups.value() * tiling.k_slices * kTileWarps;
  }
};

struct HopperParams {
  CUtensorMap x_map;
  CUtensorMap y_maps[2];    ///< Of the rows before the last tile of tokens, and of all.
  CUtensorMap weights_map;  ///< Where they are row-major.
  Plan plan;
  Params params;
};

}  // namespace nibblebench::gemm
