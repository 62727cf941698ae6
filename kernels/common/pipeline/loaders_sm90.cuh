// The two threads that fill the Hopper kernel's ring.
#pragma once

#include "nibblebench/common/pipeline/handover_sm90.cuh"

namespace nibblebench::pipeline::hopper {

/// Weights are constants, so this does not wait for the previous kernel. A tile's blocks past the last channel
/// repeat the last one: their sums are never stored, but a sparse multiply is undefined on arbitrary bits.
__device__ inline void load_weights(const Ring& ring, const Operands& operands, const Plan& plan) {
  const Blocks& blocks = operands.blocks;
  const int bytes = blocks.block_bytes;
  Turn turn;
  for_each_job(plan, [&](const Job& job) {
    const int first_block = job.first_channel / kBlockChannels;
    const int last = blocks.channel_blocks - 1 - first_block;
    const std::uint8_t* from = operands.weights + blocks.offset(first_block, job.first_step);
#pragma unroll 1
    for (int step = 0; step < job.steps; ++step, from += bytes, turn.advance(1, ring.stages)) {
      ring.empty(turn.slot).wait(turn.parity ^ 1);
      ring.full(turn.slot).arrive_expecting(ring.weight_bytes);
#pragma unroll 1
      for (int b = 0; b < plan.tiling.channels / kBlockChannels; ++b) {
        sm90::copy_bytes(ring.weights(turn.slot) + b * bytes, from + blocks.offset(min(b, last), 0), bytes,
                         ring.full(turn.slot));
      }
    }
  });
  Handover(operands, plan, ring).pass_stages(turn);
}

/// A step is two boxes, as the swizzle spans 128 bytes. Rows past the last token are left as they are.
__device__ inline void load_activations(const Ring& ring, const CUtensorMap& x, const Operands& operands,
                                        const Plan& plan) {
  constexpr int kBoxColumns = kStepBytes / 4;
  await_previous_kernel();
  Turn turn;
  for_each_job(plan, [&](const Job& job) {
#pragma unroll 1
    for (int step = job.first_step; step < job.first_step + job.steps; ++step, turn.advance(1, ring.stages)) {
      const Barrier full = ring.full(turn.slot);
      ring.empty(turn.slot).wait(turn.parity ^ 1);
      full.arrive_expecting(plan.box_tokens * kStepBytes);
#pragma unroll
      for (int box = 0; box < 2; ++box) {
        sm90::copy_box(ring.activations(turn.slot) + box * ring.activation_bytes / 2, x, job.first_token,
                       (2 * step + box) * kBoxColumns, full);
      }
    }
  });
  Handover(operands, plan, ring).load(turn);
}

}  // namespace nibblebench::pipeline::hopper
