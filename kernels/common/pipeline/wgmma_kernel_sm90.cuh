// Hopper. Weights are decoded in registers and are wgmma's A operand; tokens are its N dimension, so few tokens waste
// nothing. One warp loads weights and another activations, through a ring of stages, for up to six warpgroups.
#pragma once

#include "nibblebench/common/cuda/tensor_map.hpp"
#include "nibblebench/common/pipeline/format.cuh"
#include "nibblebench/common/pipeline/loaders_sm90.cuh"

namespace nibblebench::pipeline {
namespace hopper {

/// Where a quarter's inputs lie in a stage, in the units of a descriptor.
__device__ constexpr int quarter_offset(int tokens, int quarter) {
  return (quarter / 2 * tokens * kStepBytes / 2 + quarter % 2 * kQuarterBytes) / 16;
}

/// Decodes half a step and starts its multiplies, then waits for those of the previous half, so that the two overlap.
template <class F, int Blocks, int TokenTiles>
__device__ inline void multiply_half(typename F::Multiply::Sum (&sums)[Blocks][TokenTiles][4],
                                     const typename F::Strip (&strips)[2], std::uint64_t x, int half) {
  typename F::Multiply::Operand a[2][Blocks];
#pragma unroll
  for (int i = 0; i < 2; ++i) {
#pragma unroll
    for (int b = 0; b < Blocks; ++b) {
      a[i][b] = strips[b].decode(2 * half + i);
      sm90::pin(a[i][b].registers);
    }
  }
  sm90::begin_multiplies();
#pragma unroll
  for (int i = 0; i < 2; ++i) {
    const int offset = quarter_offset(8 * TokenTiles, 2 * half + i);
#pragma unroll
    for (int b = 0; b < Blocks; ++b) F::Multiply::start(sums[b], a[i][b], x + offset);
  }
  sm90::commit_multiplies();
  sm90::await_multiplies<1>();
}

/// Adds this warp's turns of `steps` steps to the sums.
template <class F, int Blocks, int TokenTiles>
__device__ inline void multiply_steps(typename F::Multiply::Sum (&sums)[Blocks][TokenTiles][4],
                                      typename F::Strip (&strips)[2], const Ring& ring, Turn& turn, int steps,
                                      const Plan& plan, int block_bytes, const Seat& seat) {
  const int k_groups = plan.tiling.k_groups;
  sm90::pin(sums);
  int previous_slot = -1;
  int left = steps - seat.k_group;
#pragma unroll 1
  do {
    ring.full(turn.slot).wait(turn.parity);
#pragma unroll
    for (int b = 0; b < Blocks; ++b) strips[b].load(ring.weights(turn.slot) + (seat.first_block + b) * block_bytes);
    const std::uint64_t x = sm90::describe_swizzled(ring.activations(turn.slot));
    multiply_half<F>(sums, strips, x, 0);
    if (previous_slot >= 0) ring.empty(previous_slot).arrive();
    multiply_half<F>(sums, strips, x, 1);
    previous_slot = turn.slot;
    if (8 * TokenTiles >= kFewestDrainingTokens && plan.drains) {
      sm90::await_multiplies<0>();
      ring.empty(turn.slot).arrive();
      previous_slot = -1;
    }
    turn.advance(k_groups, ring.stages);
    left -= k_groups;
  } while (left > 0);
  sm90::await_multiplies<0>();
  sm90::pin(sums);
  if (previous_slot >= 0) ring.empty(previous_slot).arrive();
}

/// The same where each step's sums must start from zero and be added in f32. While one warpgroup adds, the other has
/// the tensor cores.
template <class F, int Blocks, int TokenTiles>
__device__ inline void multiply_steps_apart(typename F::Multiply::Sum (&sums)[Blocks][TokenTiles][4],
                                            typename F::Strip (&strips)[2], const Ring& ring, Turn& turn, int steps,
                                            const Plan& plan, int block_bytes, const Seat& seat) {
  const int k_groups = plan.tiling.k_groups;
  float part[TokenTiles][4] = {};
#pragma unroll 1
  for (int step = seat.k_group; step < steps; step += k_groups, turn.advance(k_groups, ring.stages)) {
    ring.full(turn.slot).wait(turn.parity);
    const std::uint64_t x = sm90::describe_swizzled(ring.activations(turn.slot));
#pragma unroll
    for (int b = 0; b < Blocks; ++b) {
      strips[0].load(ring.weights(turn.slot) + (seat.first_block + b) * block_bytes);
      typename F::Multiply::Operand a[kQuarters];
#pragma unroll
      for (int quarter = 0; quarter < kQuarters; ++quarter) a[quarter] = strips[0].decode(quarter);
#pragma unroll
      for (auto& operand : a) sm90::pin(operand.registers);
      sm90::pin(part);
      sm90::begin_multiplies();
      F::Multiply::start_afresh(part, a[0], x);
#pragma unroll
      for (int quarter = 1; quarter < kQuarters; ++quarter) {
        F::Multiply::start(part, a[quarter], x + quarter_offset(8 * TokenTiles, quarter));
      }
      sm90::commit_multiplies();
      sm90::await_multiplies<0>();
      sm90::pin(part);
      if (b == Blocks - 1) ring.empty(turn.slot).arrive();
#pragma unroll
      for (int i = 0; i < 4 * TokenTiles; ++i) sums[b][i / 4][i % 4] += part[i / 4][i % 4];
      sm90::pin(sums[b]);
    }
  }
}

/// What the kernel takes, all of it in constant memory.
template <class F>
struct Arguments {
  CUtensorMap x_map;
  CUtensorMap y_maps[2];  ///< Of the rows before the last tile of tokens, and of all.
  Operands operands;
  Plan plan;
  typename F::Parameters parameters;
};

template <class F, int Tokens, int Blocks>
__device__ inline void multiply_jobs(const Arguments<F>& arguments, const Ring& ring, std::uint8_t* shared,
                                     const Seat& seat) {
  using Sum = typename F::Multiply::Sum;
  constexpr bool kCanBalance = Tokens >= kFewestBalancedTokens;
  const Operands& operands = arguments.operands;
  const Plan& plan = arguments.plan;
  const auto& parameters = arguments.parameters;
  const bool persistent = is_persistent(plan.tiling.kernel);
  const typename F::Strip strip(parameters, seat.strip(), seat.lane);
  typename F::Strip strips[2] = {strip, strip};
  Turn turn{seat.k_group};
  for_each_job(plan, [&](const Job& job) {
    prefetch_finish<F>(parameters, operands.y, job.first_channel, plan.tiling.channels);
    Sum sums[Blocks][Tokens / 8][4] = {};
    if constexpr (PromotesSums<F>) {
      multiply_steps_apart<F>(sums, strips, ring, turn, job.steps, plan, operands.blocks.block_bytes, seat);
    } else {
      multiply_steps<F>(sums, strips, ring, turn, job.steps, plan, operands.blocks.block_bytes, seat);
    }
    if (!persistent) {
      return combine_and_store<F>(sums, ring, shared + kWgmmaBarrierBytes, parameters, operands.y, plan, job, seat);
    }
    if constexpr (kCanBalance) {
      const Handover handover(operands, plan, ring);
      if (!plan.schedule.finishes(job)) return handover.give(sums, seat);
      handover.add_to(sums, job, turn, seat);
    }
    // Tiles that overlap may be cut differently, and so differ in their last bits. Only the later stores those rows.
    const bool is_last = job.first_token == plan.last_first_token;
    View y = operands.y;
    if (!is_last) y.rows = plan.last_first_token;
    if constexpr (can_store_directly(Tokens, Blocks)) {
      if (plan.tiling.direct) return store_directly<F>(sums, parameters, y, job, seat);
    }
    stage_and_store<F>(sums, ring, parameters, y, arguments.y_maps[is_last ? 1 : 0], plan, job, seat);
  });
  sm90::await_store_reads();  // shared memory must outlive them
}

template <class F, int Tokens, int Blocks>
constexpr int kMostGroups = std::min(wgmma_most_groups(Tokens, Blocks), F::kMostGroups);

template <class F, int Tokens, int Blocks>
constexpr int kMostThreads =
    kMostGroups<F, Tokens, Blocks> * sm90::kWarpgroupSize + wgmma_loader_threads(Blocks, Tokens, true);

template <class F, int Tokens, int Blocks>
__global__ void __launch_bounds__(kMostThreads<F, Tokens, Blocks>, 1)
    wgmma_gemm(const __grid_constant__ Arguments<F> arguments) {
  extern __shared__ __align__(1024) std::uint8_t shared[];
  const Plan& plan = arguments.plan;
  // The shuffle keeps the address in a register; the compiler would otherwise read it again at every step.
  const Ring ring(__shfl_sync(~0U, shared_address(shared), 0), plan.tiling, Tokens, arguments.operands.blocks);
  const int warp = warp_index();
  const int multiplying_warps = plan.row_groups.value() * plan.tiling.k_groups * kStripsPerBlock;
  const int loader = warp - multiplying_warps;

  if (loader == 1) sm90::prefetch_map(arguments.x_map);
  if (loader < 0 && sm90::elect_one()) init_barriers(ring, plan, warp, multiplying_warps);
  __syncthreads();
  release_next_kernel();

  constexpr bool kMovesRegisters = wgmma_moves_registers(Tokens, Blocks);
  constexpr bool kThreeGroups = kMostGroups<F, Tokens, Blocks> == 3;
  constexpr int kLoaderRegisters = kThreeGroups ? 32 : 40;
  constexpr int kMultiplierRegisters = kThreeGroups ? 160 : 232;
  if (loader >= 0) {
    if constexpr (kMovesRegisters) sm90::give_up_registers<kLoaderRegisters>();
    if (loader == 0) {
      if (sm90::elect_one()) load_weights(ring, arguments.operands, plan);
    } else if (loader == 1) {
      if (sm90::elect_one()) load_activations(ring, arguments.x_map, arguments.operands, plan);
    } else if (loader == 2) {
      Handover(arguments.operands, plan, ring).announce();
    }
  } else {
    if constexpr (kMovesRegisters) sm90::take_registers<kMultiplierRegisters>();
    if (warp == 0 && plan.maps_y && plan.last_first_token > 0) sm90::prefetch_map(arguments.y_maps[0]);
    if (warp == 1 && plan.maps_y) sm90::prefetch_map(arguments.y_maps[1]);
    const int group = warp / kStripsPerBlock;
    const Seat seat{warp, static_cast<int>(threadIdx.x % kWarpSize), group / plan.row_groups,
                    group % plan.row_groups * Blocks};
    multiply_jobs<F, Tokens, Blocks>(arguments, ring, shared, seat);
  }
}

/// Searches the widths from the `Index`-th on.
template <class F, std::size_t Index = 0>
auto kernel_for(const Tiling& tiling) -> void (*)(Arguments<F>) {
  constexpr int kTokens = kWgmmaWidths[Index];
  if constexpr (has_width(kTokens, HasAllWidths<F>, HasWidest<F>)) {
    constexpr int kMostBlocks = wgmma_group_blocks({.channels = 4 * kBlockChannels, .tokens = kTokens});
    if (tiling.tokens == kTokens) {
      return wgmma_group_blocks(tiling) == 1 ? wgmma_gemm<F, kTokens, 1> : wgmma_gemm<F, kTokens, kMostBlocks>;
    }
  }
  if constexpr (Index + 1 < kWgmmaWidths.size()) {
    return kernel_for<F, Index + 1>(tiling);
  } else {
    return nullptr;
  }
}

}  // namespace hopper

/// For a legal tiling whose kernel is_wgmma, from a file named *_sm90.cu.
template <class F>
void launch_wgmma(const DeviceInfo& info, const Operands& operands, const typename F::Parameters& parameters,
                  const Tiling& tiling, Stream stream) {
  const View& y = operands.y;
  const TileOrder order = tile_order(tiling, y.rows, y.cols);
  const auto box_tokens = static_cast<int>(std::min<std::int64_t>(y.rows, tiling.tokens));
  const hopper::Plan plan{.tiling = tiling,
                          .order = order,
                          .schedule = schedule_of(tiling, order.count, operands.blocks.steps, info.processors),
                          .partials = partial_layout(tiling),
                          .row_groups = Divisor(tiling.channels / (wgmma_group_blocks(tiling) * kBlockChannels)),
                          .box_tokens = box_tokens,
                          .last_first_token = static_cast<int>(y.rows) - box_tokens,
                          .maps_y = stages_outputs(tiling) && has_aligned_rows(y),
                          .drains = drains_each_step(tiling, kDecoderSizeOf<F>)};
  const auto map_y = [&](std::int64_t rows) {
    return plan.maps_y && rows > 0 ? sm90::map_swizzled_boxes(y.slice_rows(0, rows), tiling.tokens) : CUtensorMap{};
  };
  const hopper::Arguments<F> arguments{sm90::map_swizzled_boxes(operands.x, box_tokens),
                                       {map_y(plan.last_first_token), map_y(y.rows)},
                                       operands,
                                       plan,
                                       parameters};
  const LaunchShape shape{dim3(plan.schedule.blocks()), threads_of(tiling),
                          static_cast<std::size_t>(shared_bytes_of(tiling, operands.blocks)), tiling.split};
  launch(hopper::kernel_for<F>(tiling), shape, stream, arguments);
}

}  // namespace nibblebench::pipeline
