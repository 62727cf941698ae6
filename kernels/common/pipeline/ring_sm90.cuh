// The Hopper kernel's ring of stages in shared memory, and the work that passes through it.
#pragma once

#include "nibblebench/common/cuda/async_sm90.cuh"
#include "nibblebench/common/cuda/launch.cuh"
#include "nibblebench/common/cuda/mma.cuh"
#include "nibblebench/common/pipeline/schedule.hpp"

namespace nibblebench::pipeline::hopper {

using sm90::Barrier;

struct Plan {
  Tiling tiling;
  TileOrder order;
  Schedule schedule;
  PartialLayout partials;
  Divisor row_groups;  ///< Warpgroups in each team.
  int box_tokens;      ///< A tile's, or all of them if they are fewer.
  int last_first_token;
  bool maps_y;  ///< Whether the copy engine can store y.
  bool drains;  ///< See drains_each_step.
};

/// Shared memory: the barriers, a persistent kernel's output tile, each stage's activations, each stage's weights.
struct Ring {
  std::uint32_t barriers;
  std::uint32_t first_activations;
  int activation_bytes;
  int weight_bytes;
  int stages;

  __device__ Ring(std::uint32_t base, const Tiling& tiling, int tokens, const Blocks& blocks)
      : barriers(base),
        first_activations(base + kWgmmaBarrierBytes + (stages_outputs(tiling) ? tiling.channels * tokens * 2 : 0)),
        activation_bytes(tokens * kStepBytes),
        weight_bytes(tiling.channels / kBlockChannels * blocks.block_bytes),
        stages(tiling.stages) {}

  [[nodiscard]] __device__ Barrier full(int slot) const { return {barriers + slot * Barrier::kBytes}; }
  [[nodiscard]] __device__ Barrier empty(int slot) const { return full(kWgmmaMostStages + slot); }
  [[nodiscard]] __device__ Barrier partials_received() const { return full(2 * kWgmmaMostStages); }
  [[nodiscard]] __device__ std::uint32_t output() const { return barriers + kWgmmaBarrierBytes; }
  [[nodiscard]] __device__ std::uint32_t activations(int slot) const {
    return first_activations + slot * activation_bytes;
  }
  [[nodiscard]] __device__ std::uint32_t weights(int slot) const { return activations(stages) + slot * weight_bytes; }
};

/// A place in the ring, and the parity of its lap.
struct Turn {
  int slot = 0;
  int parity = 0;

  __device__ void advance(int slots, int stages) {
    slot += slots;
    if (slot >= stages) {
      slot -= stages;
      parity ^= 1;
    }
  }
};

/// A segment, placed in y.
struct Job : Segment {
  int first_token;
  int first_channel;
};

/// Calls visit(job) for this thread block's work, in order. Every block has some. The copy engine is slow on rows
/// that x does not have, so the last tile of tokens is moved back to overlap the one before.
template <class Visit>
__device__ inline void for_each_job(const Plan& plan, const Visit& visit) {
  Schedule::Cursor cursor = plan.schedule.start(static_cast<int>(blockIdx.x));
#pragma unroll 1
  for (Segment segment = plan.schedule.next(cursor); segment.steps > 0; segment = plan.schedule.next(cursor)) {
    const TileOrder::Place place = plan.order.place(segment.tile);
    visit(Job{segment, min(place.token_tile * plan.tiling.tokens, plan.last_first_token),
              place.channel_tile * plan.tiling.channels});
  }
}

/// A warp initializes one barrier at a time, however many lanes ask, so the warps share the work.
__device__ inline void init_barriers(const Ring& ring, const Plan& plan, int warp, int warps) {
#pragma unroll 1
  for (int slot = warp; slot < ring.stages; slot += warps) {
    ring.full(slot).init(2);
    // Every lane arrives for its own reads. That costs no more than one for each warp, and racecheck can follow it.
    ring.empty(slot).init(plan.row_groups.value() * kStripsPerBlock * kWarpSize);
  }
  if (warp == warps - 1) ring.partials_received().init(1);
  sm90::publish_barriers();
}

}  // namespace nibblebench::pipeline::hopper
