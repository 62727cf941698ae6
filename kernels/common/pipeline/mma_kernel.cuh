// Ampere and later: a cp.async pipeline feeds eight warps of mma.sync. A warp owns two strips of channels; where the
// tile has fewer than sixteen strips, warps share each step's quarters.
#pragma once

#include "nibblebench/common/cuda/launch.cuh"
#include "nibblebench/common/pipeline/epilogue.cuh"
#include "nibblebench/common/pipeline/format.cuh"
#include "nibblebench/common/pipeline/schedule.hpp"

namespace nibblebench::pipeline {
namespace portable {

constexpr int kThreads = kMmaWarps * kWarpSize;
constexpr int kWarpStrips = kMmaWarpChannels / kStripChannels;
constexpr int kChunkBytes = 16;
constexpr int kRowChunks = kStepBytes / kChunkBytes;

/// The XOR puts one chunk of eight neighbouring tokens in different banks.
__device__ inline int chunk_offset(int token, int chunk) {
  return token * kStepBytes + (chunk ^ (token % 8)) * kChunkBytes;
}

template <int Tokens>
__device__ inline void load_activations(std::uint32_t stage, const ConstView& x, int first_token, int step) {
  const int chunk = static_cast<int>(threadIdx.x % kRowChunks);
  const int column = (step * kRowChunks + chunk) * (kChunkBytes / 2);
#pragma unroll
  for (int i = 0; i < Tokens * kRowChunks / kThreads; ++i) {
    const int token = (i * kThreads + static_cast<int>(threadIdx.x)) / kRowChunks;
    const bool inside = first_token + token < x.rows && column < x.cols;
    const std::int64_t element = inside ? (first_token + token) * x.stride + column : 0;
    copy_async_16(stage + chunk_offset(token, chunk), static_cast<const std::uint16_t*>(x.data) + element,
                  inside ? kChunkBytes : 0);
  }
}

/// A tile's blocks past the last channel repeat the last one. Their sums are never stored, but a decoder may take
/// addresses from a block, and a sparse multiply traps on arbitrary bits.
__device__ inline void load_weights(std::uint32_t to, const Operands& operands, int first_block, int count, int step) {
  const int bytes = operands.blocks.block_bytes;
#pragma unroll 1
  for (int b = 0; b < count; ++b) {
    const std::uint8_t* block =
        operands.weights + operands.blocks.offset(min(first_block + b, operands.blocks.channel_blocks - 1), step);
#pragma unroll 1
    for (int at = static_cast<int>(threadIdx.x) * kChunkBytes; at < bytes; at += kThreads * kChunkBytes) {
      copy_async_16(to + b * bytes + at, block + at);
    }
  }
}

template <class F, int TokenTiles>
__device__ inline void multiply_quarter(typename F::Multiply::Sum (&sums)[kWarpStrips][TokenTiles][4],
                                        const typename F::Strip (&strips)[kWarpStrips], std::uint32_t activations,
                                        int quarter) {
  const int lane = static_cast<int>(threadIdx.x % kWarpSize);
  const typename F::Multiply::Operand a[kWarpStrips] = {strips[0].decode(quarter), strips[1].decode(quarter)};
#pragma unroll
  for (int tile = 0; tile < TokenTiles; ++tile) {
    std::uint32_t x[4];
    load_matrices(x, activations + chunk_offset(8 * tile + lane % 8, 4 * quarter + lane / 8));
#pragma unroll
    for (int s = 0; s < kWarpStrips; ++s) F::Multiply::run(sums[s][tile], a[s], x);
  }
}

template <class F, int Tokens>
__global__ void __launch_bounds__(kThreads, 1)
    mma_gemm(const __grid_constant__ Operands operands, const __grid_constant__ typename F::Parameters parameters,
             TileOrder order, PartialLayout layout) {
  constexpr int kStages = mma_stages(Tokens);
  constexpr int kActivationBytes = Tokens * kStepBytes;
  extern __shared__ __align__(128) std::uint8_t stages[];
  const Blocks& blocks = operands.blocks;
  const int channels = 2 * layout.channel_pairs.value();
  const int stage_bytes = kActivationBytes + channels / kBlockChannels * blocks.block_bytes;
  const TileOrder::Place place = order.place(static_cast<int>(blockIdx.x));
  const int first_token = place.token_tile * Tokens;
  const int first_channel = place.channel_tile * channels;
  const int first_block = first_channel / kBlockChannels;

  const int lane = static_cast<int>(threadIdx.x % kWarpSize);
  const int warp = warp_index();
  const int k_group = warp % layout.sources;
  const int first_strip = warp / layout.sources * kWarpStrips;
  typename F::Strip strips[kWarpStrips] = {{parameters, first_strip % kStripsPerBlock, lane},
                                           {parameters, first_strip % kStripsPerBlock + 1, lane}};

  const auto stage_of = [&](int step) { return shared_address(stages) + step % kStages * stage_bytes; };
  const auto load_step = [&](int step) {
    if (step < blocks.steps) {
      load_activations<Tokens>(stage_of(step), operands.x, first_token, step);
      load_weights(stage_of(step) + kActivationBytes, operands, first_block, channels / kBlockChannels, step);
    }
    commit_copies();
  };
  release_next_kernel();
  await_previous_kernel();
#pragma unroll 1
  for (int step = 0; step < kStages - 1; ++step) load_step(step);
  prefetch_finish<F>(parameters, operands.y, first_channel, channels);

  typename F::Multiply::Sum sums[kWarpStrips][Tokens / 8][4] = {};
#pragma unroll 1
  for (int step = 0; step < blocks.steps; ++step) {
    await_copies<kStages - 2>();
    __syncthreads();
    load_step(step + kStages - 1);
    const std::uint32_t block = stage_of(step) + kActivationBytes + first_strip / kStripsPerBlock * blocks.block_bytes;
    strips[0].load(block);
    strips[1].load(block);
#pragma unroll
    for (int quarter = 0; quarter < kQuarters; ++quarter) {
      if ((quarter & (layout.sources - 1)) == k_group) multiply_quarter<F>(sums, strips, stage_of(step), quarter);
    }
  }

  __syncthreads();
  store_partials(sums, stages, layout, k_group, first_strip);
  __syncthreads();
  reduce_and_store<F, 4>(parameters, operands.y, stages, layout,
                         output_share(operands.y, first_channel, first_token, Tokens), kThreads);
}

}  // namespace portable

/// For a legal tiling whose kernel is `mma`.
template <class F>
void launch_mma(const Operands& operands, const typename F::Parameters& parameters, const Tiling& tiling,
                Stream stream) {
  const TileOrder order = tile_order(tiling, operands.y.rows, operands.y.cols);
  const LaunchShape shape{dim3(order.count), portable::kThreads,
                          static_cast<std::size_t>(shared_bytes_of(tiling, operands.blocks))};
  launch(tiling.tokens == 32 ? portable::mma_gemm<F, 32> : portable::mma_gemm<F, 64>, shape, stream, operands,
         parameters, order, partial_layout(tiling));
}

}  // namespace nibblebench::pipeline
