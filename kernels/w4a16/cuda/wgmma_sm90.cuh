// Hopper. Weights are decoded in registers and are wgmma's A operand; tokens are its N dimension, so few tokens waste
// nothing. One warp loads weights and another activations, through a ring of stages, for up to six warpgroups.
#pragma once

#include "nibblebench/common/cuda/async_sm90.cuh"
#include "nibblebench/common/cuda/launch.cuh"
#include "nibblebench/common/cuda/tensor_map.hpp"
#include "nibblebench/common/cuda/wgmma_sm90.cuh"
#include "nibblebench/w4a16/cuda/decoder.cuh"
#include "nibblebench/w4a16/cuda/epilogue.cuh"

namespace nibblebench::w4a16::cuda {

using sm90::Barrier;
using sm90::kWarpgroupSize;

struct WgmmaPlan {
  Tiling tiling;
  TileOrder order;
  PartialLayout partials;
  Divisor row_groups;  ///< Warpgroups in each team.
  Divisor cluster;
  Divisor split;
};

/// Shared memory: the barriers, each stage's activations, then each stage's weights.
template <int Tokens>
struct Ring {
  static constexpr int kActivationBytes = step_activation_bytes(Tokens);
  static constexpr int kBarrierBytes = 1024;  // keeps the activations aligned for their swizzle

  std::uint32_t base;
  int stages;
  int weight_bytes;

  [[nodiscard]] __device__ Barrier full(int slot) const { return {base + slot * Barrier::kBytes}; }
  [[nodiscard]] __device__ Barrier empty(int slot) const { return full(kWgmmaMostStages + slot); }
  [[nodiscard]] __device__ Barrier partials_received() const { return full(2 * kWgmmaMostStages); }
  [[nodiscard]] __device__ std::uint32_t activations(int slot) const {
    return base + kBarrierBytes + slot * kActivationBytes;
  }
  [[nodiscard]] __device__ std::uint32_t weights(int slot) const { return activations(stages) + slot * weight_bytes; }
};

/// A place in the ring, and the parity of its lap.
struct Cursor {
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

/// What one thread block multiplies.
struct Job {
  int rank;
  int first_token;
  int first_block;
  int first_step;
  int steps;
};

__device__ inline Job job_of(const WgmmaPlan& plan, const Blocks& blocks) {
  const int rank = static_cast<int>(blockIdx.x) % plan.cluster;
  const int cluster = static_cast<int>(blockIdx.x) / plan.cluster;
  const Tiling& tiling = plan.tiling;
  auto [token_tile, channel_tile] = plan.order.place(cluster);
  if (tiling.multicast) channel_tile = channel_tile * 2 + rank;
  const int k_rank = tiling.multicast ? 0 : rank;
  const int first_step = blocks.steps * k_rank / plan.split;
  return {rank, token_tile * tiling.tokens, channel_tile * (tiling.channels / kBlockChannels), first_step,
          blocks.steps * (k_rank + 1) / plan.split - first_step};
}

/// A warp initializes one barrier at a time, however many lanes ask, so the warps share the work.
template <int Tokens>
__device__ inline void init_barriers(const Ring<Tokens>& ring, const WgmmaPlan& plan, int warp, int warps) {
#pragma unroll 1
  for (int slot = warp; slot < ring.stages; slot += warps) {
    ring.full(slot).init(2);
    ring.empty(slot).init(plan.row_groups.value() * kStripsPerBlock * (plan.tiling.multicast ? 2 : 1));
  }
  if (warp == warps - 1) ring.partials_received().init(1);
  sm90::publish_barriers();
}

/// Weights are constants, so this does not wait for the previous kernel.
template <int Tokens>
__device__ inline void load_weights(const Ring<Tokens>& ring, const Operands& operands, const WgmmaPlan& plan,
                                    const Job& job) {
  const Blocks& blocks = operands.blocks;
  const int bytes = blocks.block_bytes();
  const int present = max(0, min(plan.tiling.channels / kBlockChannels, blocks.channel_blocks - job.first_block));
  const std::uint64_t policy = plan.tiling.evict_first ? sm90::kEvictFirst : sm90::kEvictNormal;
  const std::uint8_t* from = operands.weights + blocks.offset(job.first_block, job.first_step);
  Cursor at;
  for (int step = 0; step < job.steps; ++step, from += bytes, at.advance(1, ring.stages)) {
    if (step >= ring.stages) ring.empty(at.slot).wait(at.parity ^ 1);
    ring.full(at.slot).arrive_expecting(present * bytes);
#pragma unroll 1
    for (int b = 0; b < present; ++b) {
      sm90::copy_bytes(ring.weights(at.slot) + b * bytes, from + blocks.offset(b, 0), bytes, ring.full(at.slot),
                       policy);
    }
  }
}

template <int Tokens>
__device__ inline void load_activations(const Ring<Tokens>& ring, const CUtensorMap& x, const WgmmaPlan& plan,
                                        const Job& job) {
  constexpr int kHalfBytes = Ring<Tokens>::kActivationBytes / 2;
  await_previous_kernel();
  Cursor at;
  for (int step = 0; step < job.steps; ++step, at.advance(1, ring.stages)) {
    if (step >= ring.stages) ring.empty(at.slot).wait(at.parity ^ 1);
    const Barrier full = ring.full(at.slot);
    const std::uint32_t to = ring.activations(at.slot);
    const int input = (job.first_step + step) * kStepInputs;
    full.arrive_expecting(2 * kHalfBytes);
    if (plan.tiling.multicast) {
      sm90::copy_box_to_pair(to + job.rank * kHalfBytes, x, job.first_token, input + job.rank * kStepInputs / 2, full);
    } else {
      sm90::copy_box(to, x, job.first_token, input, full);
      sm90::copy_box(to + kHalfBytes, x, job.first_token, input + kStepInputs / 2, full);
    }
  }
}

__device__ inline uint2 load_shared(std::uint32_t address) {
  uint2 value;
  asm volatile("ld.shared.v2.u32 {%0,%1},[%2];" : "=r"(value.x), "=r"(value.y) : "r"(address) : "memory");
  return value;
}

/// A warp's strip of one block, from shared memory to A operands.
template <class F>
class StripReader {
 public:
  /// `pieces` and `scales` are this lane's addresses.
  __device__ void load(std::uint32_t pieces, std::uint32_t scales, int scale_sets) {
#pragma unroll
    for (int i = 0; i < kScaleLoads; ++i) scales_[i] = load_shared(scales + i * scale_sets / 4 * kScaleSetBytes);
    load_matrices(words_[0], pieces);
    load_matrices(words_[1], pieces + kStripBytes / 2);
  }

  __device__ void decode(int slice, bool integer_zero, std::uint32_t (&a)[4]) const {
    const typename F::Decoder decoder(scales_[slice * kScaleLoads / kSlicesPerStep], integer_zero);
    decoder.decode(words_[slice / 4][slice % 4], a);
  }

 private:
  static constexpr int kScaleLoads = F::kSmallGroups ? 4 : 1;

  std::uint32_t words_[2][4];
  uint2 scales_[kScaleLoads];
};

/// Which part of the tile a multiplying warp has.
struct Seat {
  int k_group;
  int first_block;
  int strip;
  int lane;
};

/// While the tensor cores multiply one batch of slices, the next is decoded.
template <class F, int Tokens, int Blocks>
__device__ inline void multiply_steps(float (&sums)[Blocks][Tokens / 8][4], const Ring<Tokens>& ring,
                                      const Operands& operands, const Tiling& tiling, const Job& job,
                                      const Seat& seat) {
  constexpr int kBatch = F::kBatch;
  constexpr int kPending = F::kPending;
  const int block_bytes = operands.blocks.block_bytes();
  const std::uint32_t first_block = ring.weights(0) + seat.first_block * block_bytes;
  std::uint32_t pieces = first_block + seat.strip * kStripBytes + piece_offset(seat.lane % 8, seat.lane / 8);
  std::uint32_t scales = first_block + slice_scales_offset(operands.blocks, seat.strip, seat.lane, 0);
  // Or the compiler would work these out again at every step.
  sm90::pin(pieces);
  sm90::pin(scales);
  sm90::pin(sums);
  Cursor at{seat.k_group};
  int previous_slot = -1;
  int step = seat.k_group;
  do {
    ring.full(at.slot).wait(at.parity);
    StripReader<F> strips[Blocks];
#pragma unroll
    for (int b = 0; b < Blocks; ++b) {
      const int offset = at.slot * ring.weight_bytes + b * block_bytes;
      strips[b].load(pieces + offset, scales + offset, operands.blocks.scale_sets);
    }
    const std::uint64_t x = sm90::describe_swizzled(ring.activations(at.slot));
#pragma unroll
    for (int batch = 0; batch < kSlicesPerStep / kBatch; ++batch) {
      std::uint32_t a[kBatch][Blocks][4];
#pragma unroll
      for (int i = 0; i < kBatch; ++i) {
#pragma unroll
        for (int b = 0; b < Blocks; ++b) strips[b].decode(batch * kBatch + i, operands.integer_zero, a[i][b]);
      }
      sm90::pin(a);
      sm90::begin_multiplies();
#pragma unroll
      for (int i = 0; i < kBatch; ++i) {
        const int slice = batch * kBatch + i;
        const int offset = slice / 4 * Ring<Tokens>::kActivationBytes / 2 + slice % 4 * kSliceInputs * 2;
#pragma unroll
        for (int b = 0; b < Blocks; ++b) sm90::multiply_async<typename F::Element>(sums[b], a[i][b], x + offset / 16);
      }
      sm90::commit_multiplies();
      sm90::await_multiplies<kPending>();
      if (batch == F::kRelease && previous_slot >= 0 && sm90::elect_one()) {
        ring.empty(previous_slot).arrive();
        if (tiling.multicast) ring.empty(previous_slot).arrive_in_block(job.rank ^ 1);
      }
    }
    previous_slot = step + ring.stages < job.steps ? at.slot : -1;
    at.advance(tiling.k_groups, ring.stages);
    step += tiling.k_groups;
  } while (step < job.steps);
  sm90::await_multiplies<0>();
  sm90::pin(sums);
}

/// Every warp hands its sums to the block that owns their tokens, over the ring's memory; the owner adds and stores.
template <class T, int Tokens, int Blocks>
__device__ inline void combine_and_store(const float (&sums)[Blocks][Tokens / 8][4], const Ring<Tokens>& ring,
                                         std::uint8_t* partials, const Operands& operands, const WgmmaPlan& plan,
                                         const Job& job, const Seat& seat) {
  const Tiling& tiling = plan.tiling;
  const PartialLayout& layout = plan.partials;
  const int threads = plan.row_groups.value() * tiling.k_groups * kWarpgroupSize;
  const int rank = tiling.multicast ? 0 : job.rank;
  const OutputShare share =
      output_share(operands.y, job.first_block * kBlockChannels, job.first_token, Tokens, rank, plan.split);
  const int source = rank * tiling.k_groups + seat.k_group;
  const int tokens = static_cast<int>(operands.y.rows) - job.first_token;
  const int first_pair = (seat.first_block * kStripsPerBlock + seat.strip) * 8 + seat.lane / 4;
  const auto for_each_quad = [&](const auto& visit) {
#pragma unroll
    for (int chunk = 0; chunk < Tokens / 8; ++chunk) {
      const int token_pair = 4 * chunk + seat.lane % 4;
#pragma unroll
      for (int b = 0; b < Blocks; ++b) {
        if (2 * token_pair < tokens) visit(token_pair, first_pair + b * kBlockChannels / 2, as_quad(sums[b][chunk]));
      }
    }
  };

  if (tiling.split == 1) {
    sm90::sync_threads(1, threads);
    for_each_quad([&](int token_pair, int channel_pair, float4 quad) {
      *reinterpret_cast<float4*>(partials + layout.offset(source, token_pair, channel_pair)) = quad;
    });
    sm90::sync_threads(1, threads);
  } else {
    const Barrier received = ring.partials_received();
    if (threadIdx.x == 0)
      received.arrive_expecting(layout.sources * share.token_pairs * layout.channel_pairs.value() * 16);
    sm90::sync_cluster();
    for_each_quad([&](int token_pair, int channel_pair, float4 quad) {
      const int place = token_pair / plan.split;
      sm90::send(shared_address(partials) + layout.offset(source, place, channel_pair), quad, received,
                 token_pair % plan.split);
    });
    received.wait(0);
  }
  reduce_and_store<T>(operands, partials, layout, share, threads);
}

template <class F, int Tokens, int Blocks>
__global__ void __launch_bounds__(wgmma_most_groups(Tokens, Blocks) * kWarpgroupSize +
                                      wgmma_loader_threads(Tokens, Blocks),
                                  1)
    wgmma_gemm(const __grid_constant__ CUtensorMap x, const __grid_constant__ Operands operands,
               const __grid_constant__ WgmmaPlan plan) {
  constexpr bool kTradeRegisters = wgmma_loader_threads(Tokens, Blocks) == kWarpgroupSize;
  extern __shared__ __align__(1024) std::uint8_t shared[];
  const Tiling& tiling = plan.tiling;
  const Ring<Tokens> ring{__shfl_sync(~0U, shared_address(shared), 0), tiling.stages,
                          tiling.channels / kBlockChannels * operands.blocks.block_bytes()};
  const int lane = static_cast<int>(threadIdx.x % kWarpSize);
  const int warp = warp_index();
  const int loader = warp - plan.row_groups.value() * tiling.k_groups * kStripsPerBlock;

  if (loader == 1) sm90::prefetch_map(x);
  if (loader < 0 && sm90::elect_one()) init_barriers(ring, plan, warp, warp - loader);
  const Job job = job_of(plan, operands.blocks);
  __syncthreads();
  if (tiling.multicast) sm90::sync_cluster();
  release_next_kernel();

  if (loader >= 0) {
    if constexpr (kTradeRegisters) asm volatile("setmaxnreg.dec.sync.aligned.u32 40;");
    if (loader == 0 && sm90::elect_one()) load_weights(ring, operands, plan, job);
    if (loader == 1 && sm90::elect_one()) load_activations(ring, x, plan, job);
  } else {
    if constexpr (kTradeRegisters) asm volatile("setmaxnreg.inc.sync.aligned.u32 232;");
    const int group = warp / kStripsPerBlock;
    const Seat seat{group / plan.row_groups, group % plan.row_groups * Blocks, warp % kStripsPerBlock, lane};
    prefetch_bias(operands, job.first_block * kBlockChannels, tiling.channels);
    float sums[Blocks][Tokens / 8][4] = {};
    multiply_steps<F>(sums, ring, operands, tiling, job, seat);
    combine_and_store<typename F::Element>(sums, ring, shared + Ring<Tokens>::kBarrierBytes, operands, plan, job, seat);
  }
}

template <class F>
auto wgmma_kernel_for(const Tiling& tiling) {
  const bool two_blocks = wgmma_group_blocks(tiling) == 2;
  switch (tiling.tokens) {
    case 8:
      return wgmma_gemm<F, 8, 1>;
    case 16:
      return wgmma_gemm<F, 16, 1>;
    case 32:
      return wgmma_gemm<F, 32, 1>;
    case 64:
      return wgmma_gemm<F, 64, 1>;
    case 128:
      return two_blocks ? wgmma_gemm<F, 128, 2> : wgmma_gemm<F, 128, 1>;
    default:
      return wgmma_gemm<F, 256, 1>;
  }
}

template <class Kernel>
inline void launch_wgmma_as(Kernel kernel, const Operands& operands, const Tiling& tiling, Stream stream) {
  const WgmmaPlan plan{.tiling = tiling,
                       .order = tile_order(tiling, operands.y.rows, operands.y.cols),
                       .partials = partial_layout(tiling),
                       .row_groups = Divisor(tiling.channels / (wgmma_group_blocks(tiling) * kBlockChannels)),
                       .cluster = Divisor(tiling.multicast ? 2 : tiling.split),
                       .split = Divisor(tiling.split)};
  const LaunchShape shape{dim3(plan.order.count * plan.cluster.value()), threads_of(tiling),
                          static_cast<std::size_t>(shared_bytes_of(tiling, operands.blocks)), plan.cluster.value()};
  launch(kernel, shape, stream, sm90::map_swizzled_boxes(operands.x, tiling.tokens), operands, plan);
}

}  // namespace nibblebench::w4a16::cuda
