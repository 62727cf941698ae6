// Any number of tokens on Ampere and later: a cp.async pipeline feeds eight warps of mma.sync. A warp owns two strips
// of channels; where the tile has fewer than sixteen strips, warps share each step's four quarters.
#include "nibblebench/common/cuda/launch.cuh"
#include "nibblebench/w4a16/cuda/decoder.cuh"
#include "nibblebench/w4a16/cuda/epilogue.cuh"

namespace nibblebench::w4a16::cuda {
namespace {

constexpr int kThreads = kMmaWarps * kWarpSize;
constexpr int kWarpStrips = kMmaWarpChannels / kStripChannels;
constexpr int kQuarters = 4;
constexpr int kChunkInputs = 8;
constexpr int kRowChunks = kStepInputs / kChunkInputs;

// The XOR puts one chunk of eight neighbouring tokens in different banks.
__device__ inline int chunk_offset(int token, int chunk) { return (token * kRowChunks + (chunk ^ (token % 8))) * 16; }

template <int Tokens>
__device__ inline void load_activations(std::uint32_t stage, const ConstView& x, int first_token, int step) {
  const int chunk = static_cast<int>(threadIdx.x % kRowChunks);
  const int input = step * kStepInputs + chunk * kChunkInputs;
#pragma unroll
  for (int i = 0; i < Tokens * kRowChunks / kThreads; ++i) {
    const int token = (i * kThreads + static_cast<int>(threadIdx.x)) / kRowChunks;
    const bool inside = first_token + token < x.rows && input < x.cols;
    const std::int64_t element = inside ? (first_token + token) * x.stride + input : 0;
    copy_async_16(stage + chunk_offset(token, chunk), static_cast<const std::uint16_t*>(x.data) + element,
                  inside ? 16 : 0);
  }
}

__device__ inline void load_weights(std::uint32_t to, const Operands& operands, int first_block, int count, int step) {
  const int bytes = operands.blocks.block_bytes();
  for (int b = 0; b < count; ++b) {
    const std::uint8_t* block = operands.weights + operands.blocks.offset(first_block + b, step);
    for (int at = static_cast<int>(threadIdx.x) * 16; at < bytes; at += kThreads * 16) {
      copy_async_16(to + b * bytes + at, block + at);
    }
  }
}

// Two slices of the warp's two strips.
template <class T, int TokenTiles>
__device__ inline void multiply_quarter(float (&sums)[kWarpStrips][TokenTiles][4], const Operands& operands,
                                        std::uint32_t activations, const std::uint8_t* block, int first_strip,
                                        int quarter) {
  const int lane = static_cast<int>(threadIdx.x % kWarpSize);
  std::uint32_t words[4];
  load_matrices(words, shared_address(block) + (first_strip + lane / 16) * kStripBytes +
                           piece_offset(lane % 8, 2 * quarter + lane / 8 % 2));
  std::uint32_t a[kWarpStrips][2][4];
#pragma unroll
  for (int s = 0; s < kWarpStrips; ++s) {
    const std::uint8_t* scales = block + slice_scales_offset(operands.blocks, first_strip + s, lane, 2 * quarter);
    const ChannelPair<T> decoder(*reinterpret_cast<const uint2*>(scales), operands.integer_zero);
    decoder.decode(words[2 * s], a[s][0]);
    decoder.decode(words[2 * s + 1], a[s][1]);
  }
#pragma unroll
  for (int tile = 0; tile < TokenTiles; ++tile) {
    std::uint32_t b[4];
    load_matrices(b, activations + chunk_offset(8 * tile + lane % 8, 4 * quarter + lane / 8));
#pragma unroll
    for (int slice = 0; slice < 2; ++slice) {
#pragma unroll
      for (int s = 0; s < kWarpStrips; ++s) mma_16x8x16<T>(sums[s][tile], a[s][slice], b[2 * slice], b[2 * slice + 1]);
    }
  }
}

template <class T, int Tokens>
__global__ void __launch_bounds__(kThreads, 1)
    mma_gemm(const __grid_constant__ Operands operands, TileOrder order, PartialLayout layout) {
  constexpr int kStages = mma_stages(Tokens);
  constexpr int kActivationBytes = step_activation_bytes(Tokens);
  extern __shared__ __align__(128) std::uint8_t stages[];
  const Blocks& blocks = operands.blocks;
  const int channels = 2 * layout.channel_pairs.value();
  const int stage_bytes = kActivationBytes + channels / kBlockChannels * blocks.block_bytes();
  const auto [token_tile, channel_tile] = order.place(static_cast<int>(blockIdx.x));
  const int first_token = token_tile * Tokens;
  const int first_block = channel_tile * channels / kBlockChannels;
  const int present_blocks = min(channels / kBlockChannels, blocks.channel_blocks - first_block);

  const int lane = static_cast<int>(threadIdx.x % kWarpSize);
  const int warp = warp_index();
  const int k_group = warp % layout.sources;
  const int first_strip = warp / layout.sources * kWarpStrips;

  const auto load_step = [&](int step) {
    if (step < blocks.steps) {
      const std::uint32_t stage = shared_address(stages) + step % kStages * stage_bytes;
      load_activations<Tokens>(stage, operands.x, first_token, step);
      load_weights(stage + kActivationBytes, operands, first_block, present_blocks, step);
    }
    commit_copies();
  };
  release_next_kernel();
  await_previous_kernel();
  for (int step = 0; step < kStages - 1; ++step) load_step(step);
  prefetch_bias(operands, channel_tile * channels, channels);

  float sums[kWarpStrips][Tokens / 8][4] = {};
  for (int step = 0; step < blocks.steps; ++step) {
    await_copies<kStages - 2>();
    __syncthreads();
    load_step(step + kStages - 1);
    const std::uint8_t* stage = stages + step % kStages * stage_bytes;
    const std::uint8_t* block = stage + kActivationBytes + first_strip / kStripsPerBlock * blocks.block_bytes();
    for (int quarter = k_group; quarter < kQuarters; quarter += layout.sources) {
      multiply_quarter<T>(sums, operands, shared_address(stage), block, first_strip % kStripsPerBlock, quarter);
    }
  }

  __syncthreads();
#pragma unroll
  for (int s = 0; s < kWarpStrips; ++s) {
#pragma unroll
    for (int tile = 0; tile < Tokens / 8; ++tile) {
      const int offset = layout.offset(k_group, 4 * tile + lane % 4, 8 * (first_strip + s) + lane / 4);
      *reinterpret_cast<float4*>(stages + offset) = as_quad(sums[s][tile]);
    }
  }
  __syncthreads();
  reduce_and_store<T>(operands, stages, layout, output_share(operands.y, channel_tile * channels, first_token, Tokens),
                      kThreads);
}

}  // namespace

void launch_mma(const Operands& operands, const Tiling& tiling, Stream stream) {
  const TileOrder order = tile_order(tiling, operands.y.rows, operands.y.cols);
  const LaunchShape shape{dim3(order.count), kThreads,
                          static_cast<std::size_t>(shared_bytes_of(tiling, operands.blocks))};
  with_format(operands, [&]<class F>(F) {
    using T = typename F::Element;
    launch(tiling.tokens == 32 ? mma_gemm<T, 32> : mma_gemm<T, 64>, shape, stream, operands, order,
           partial_layout(tiling));
  });
}

}  // namespace nibblebench::w4a16::cuda
