// Both operands stay in shared memory. A block has 128 tokens by 256 channels, and each of its two multiplying
// warpgroups half of the tokens. The two blocks of a cluster each load half of the weights, for both.
#include "nibblebench/common/cuda/async_sm90.cuh"
#include "nibblebench/common/cuda/launch.cuh"
#include "nibblebench/common/cuda/tensor_map.hpp"
#include "nibblebench/common/cuda/wgmma_sm90.cuh"
#include "nibblebench/common/pipeline/ring_sm90.cuh"
#include "nibblebench/linear/cuda/finish.cuh"
#include "nibblebench/linear/cuda/wide.hpp"

namespace nibblebench::linear::cuda::wide {
namespace {

using pipeline::hopper::Turn;
using sm90::Barrier;

constexpr int kBlockTokens = kPairTokens / 2;
constexpr int kGroupTokens = 64;
constexpr int kMultiplyingWarps = 8;
constexpr int kThreads = kMultiplyingWarps * kWarpSize + sm90::kWarpgroupSize;
constexpr int kStages = 4;
constexpr int kStageBytes = kWeightBytes + kBlockTokens * kStepInputs;
constexpr int kSharedBytes = kStages * (kStageBytes + 2 * Barrier::kBytes);

constexpr int kMultiplyInputs = 32;

// int for int8 operands, and float for fp8.
template <class Sum>
using Sums = Sum[kTileChannels / 8][4];

struct Arguments {
  CUtensorMap x;
  const std::uint8_t* weights;
  int steps;
  pipeline::TileOrder order;
  Finishing finishing;
  View y;
  bool y_is_aligned;
};

struct Ring {
  std::uint32_t base;

  [[nodiscard]] __device__ std::uint32_t weights(int slot) const { return base + slot * kStageBytes; }
  [[nodiscard]] __device__ std::uint32_t activations(int slot) const { return weights(slot) + kWeightBytes; }
  [[nodiscard]] __device__ Barrier full(int slot) const { return {weights(kStages) + slot * Barrier::kBytes}; }
  [[nodiscard]] __device__ Barrier empty(int slot) const { return full(kStages + slot); }
};

__device__ inline int rank() { return static_cast<int>(blockIdx.x % 2); }

// Calls visit(first token, channel tile) for this block's tiles.
template <class Visit>
__device__ inline void for_each_tile(const pipeline::TileOrder& order, const Visit& visit) {
#pragma unroll 1
  for (auto tile = static_cast<int>(blockIdx.x / 2); tile < order.count; tile += static_cast<int>(gridDim.x / 2)) {
    const pipeline::TileOrder::Place place = order.place(tile);
    visit(place.token_tile * kPairTokens + rank() * kBlockTokens, place.channel_tile);
  }
}

// To the same place in both blocks, counted on the same barrier in each.
__device__ inline void copy_bytes_to_pair(std::uint32_t to, const void* from, int bytes, Barrier done) {
  asm volatile(
      "cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes.multicast::cluster [%0],[%1],%2,[%3],%4;" ::
          "r"(to),
      "l"(from), "r"(bytes), "r"(done.address), "h"(std::uint16_t{3})
      : "memory");
}

__device__ inline void load_tiles(const Ring& ring, const Arguments& arguments) {
  const int half = rank() * kWeightBytes / 2;
  Turn turn;
  await_previous_kernel();
  for_each_tile(arguments.order, [&](int first_token, int channel_tile) {
    const std::uint8_t* from = arguments.weights + std::int64_t{channel_tile} * arguments.steps * kWeightBytes + half;
#pragma unroll 1
    for (int step = 0; step < arguments.steps; ++step, from += kWeightBytes, turn.advance(1, kStages)) {
      const Barrier full = ring.full(turn.slot);
      ring.empty(turn.slot).wait(turn.parity ^ 1);
      full.arrive_expecting(kStageBytes);
      copy_bytes_to_pair(ring.weights(turn.slot) + half, from, kWeightBytes / 2, full);
      sm90::copy_box(ring.activations(turn.slot), arguments.x, first_token, step * kStepInputs / 2, full);
    }
  });
}

// sums [64, 256] += a [64, 32] · b [32, 256].
__device__ inline void multiply_async(Sums<int>& sums, std::uint64_t a, std::uint64_t b) {
  asm volatile("wgmma.mma_async.sync.aligned.m64n256k32.s32.s8.s8 {" NB_NAMES_256 "},%128,%129,1;"
               : NB_SUMS_256("+r", 0)
               : "l"(a), "l"(b));
}

// The same for half of the channels, in fp8. Unless `Add`, the sums count as zero.
template <bool Add>
__device__ inline void multiply_async(float (&sums)[kTileChannels / 16][4], std::uint64_t a, std::uint64_t b) {
  asm volatile("wgmma.mma_async.sync.aligned.m64n128k32.f32.e4m3.e4m3 {" NB_NAMES_128 "},%64,%65,%66,1,1;"
               : NB_SUMS_128("+f", 0)
               : "l"(a), "l"(b), "n"(Add ? 1 : 0));
}

// Either block's loader writes to both, so both must hear that a slot is free.
__device__ inline void release(const Ring& ring, int slot, int lane) {
  if (lane >= 2) return;
  asm volatile("mbarrier.arrive.shared::cluster.b64 _,[%0];" ::"r"(sm90::in_block(ring.empty(slot).address, lane))
               : "memory");
}

__device__ inline void multiply_tile(Sums<int>& sums, const Ring& ring, Turn& turn, int steps, int group, int lane) {
  sm90::pin(sums);
  int previous_slot = 0;
  int step = 0;
#pragma unroll 1
  do {
    ring.full(turn.slot).wait(turn.parity);
    const std::uint64_t x = sm90::describe_swizzled(ring.activations(turn.slot) + group * kGroupTokens * kStepInputs);
    const std::uint64_t w = sm90::describe_swizzled(ring.weights(turn.slot));
    sm90::begin_multiplies();
#pragma unroll
    for (int k = 0; k < kStepInputs; k += kMultiplyInputs) multiply_async(sums, x + k / 16, w + k / 16);
    sm90::commit_multiplies();
    sm90::await_multiplies<1>();
    if (step > 0) release(ring, previous_slot, lane);
    previous_slot = turn.slot;
    turn.advance(1, kStages);
  } while (++step < steps);
  sm90::await_multiplies<0>();
  sm90::pin(sums);
  release(ring, previous_slot, lane);
}

// The fp8 tensor cores' sums keep about 14 bits, so each step's are added in f32, while the other warpgroup multiplies.
// The registers have room for half of them at a time.
__device__ inline void multiply_tile(Sums<float>& sums, const Ring& ring, Turn& turn, int steps, int group, int lane) {
  constexpr int kHalfTiles = kTileChannels / 16;
  float part[kHalfTiles][4] = {};
#pragma unroll 1
  for (int step = 0; step < steps; ++step, turn.advance(1, kStages)) {
    ring.full(turn.slot).wait(turn.parity);
    const std::uint64_t x = sm90::describe_swizzled(ring.activations(turn.slot) + group * kGroupTokens * kStepInputs);
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const std::uint64_t w = sm90::describe_swizzled(ring.weights(turn.slot) + half * kWeightBytes / 2);
      sm90::pin(part);
      sm90::begin_multiplies();
      multiply_async<false>(part, x, w);
#pragma unroll
      for (int k = kMultiplyInputs; k < kStepInputs; k += kMultiplyInputs)
        multiply_async<true>(part, x + k / 16, w + k / 16);
      sm90::commit_multiplies();
      sm90::await_multiplies<0>();
      sm90::pin(part);
      if (half == 1) release(ring, turn.slot, lane);
#pragma unroll
      for (int i = 0; i < 4 * kHalfTiles; ++i) sums[half * kHalfTiles + i / 4][i % 4] += part[i / 4][i % 4];
      sm90::pin(sums);
    }
  }
}

// A lane has two tokens, eight apart, and eight channels of every 32. Its scales are loaded while it multiplies.
class TileWriter {
 public:
  __device__ TileWriter(const Arguments& arguments, int token, int first_channel, int lane)
      : arguments_(arguments), token_(token), first_channel_(first_channel), quad_lane_(lane % 4) {
    const Finishing& finishing = arguments.finishing;
    const auto* scales = reinterpret_cast<const float4*>(finishing.channel_scales + first_channel) + 2 * lane;
    const float4 eight[] = {scales[0], scales[1]};
    memcpy(channel_scales_, eight, sizeof(eight));
    for (int row = 0; row < 2; ++row) {
      token_scales_[row] = finishing.token_scales[min(token + 8 * row, static_cast<int>(arguments.y.rows) - 1)];
    }
  }

  template <class Sum>
  __device__ void store(const Sums<Sum>& sums) const {
    const Finishing& finishing = arguments_.finishing;
    const float gain = finishing.sigmoid ? kSigmoidGain : 1;
#pragma unroll
    for (int group = 0; group < kTileChannels / 32; ++group) {
      const int holder = 4 * group + quad_lane_;
      std::uint32_t pairs[2][4];
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        const float scales[] = {__shfl_sync(~0U, channel_scales_[2 * i] * gain, holder),
                                __shfl_sync(~0U, channel_scales_[2 * i + 1] * gain, holder)};
        const auto output = [&](int row, int column) {
          const auto sum = static_cast<float>(sums[4 * group + i][2 * row + column]);
          return sigmoid_if(finishing.sigmoid, sum * scales[column] * token_scales_[row]);
        };
#pragma unroll
        for (int row = 0; row < 2; ++row) {
          const float2 y{output(row, 0), output(row, 1)};
          pairs[row][i] =
              finishing.dtype == DType::f16 ? round_pair<__half>(y.x, y.y) : round_pair<__nv_bfloat16>(y.x, y.y);
        }
      }
      store_eight(token_, first_channel_ + 8 * holder, pairs[0]);
      store_eight(token_ + 8, first_channel_ + 8 * holder, pairs[1]);
    }
  }

 private:
  __device__ void store_eight(int token, int channel, const std::uint32_t (&pairs)[4]) const {
    const View& y = arguments_.y;
    const int count = token < y.rows ? static_cast<int>(y.cols) - channel : 0;
    std::uint16_t* to = static_cast<std::uint16_t*>(y.data) + token * y.stride + channel;
    if (arguments_.y_is_aligned) {
      if (count > 0) *reinterpret_cast<uint4*>(to) = {pairs[0], pairs[1], pairs[2], pairs[3]};
      return;
    }
#pragma unroll
    for (int i = 0; i < 8; ++i) {
      if (i < count) to[i] = static_cast<std::uint16_t>(pairs[i / 2] >> (i % 2 * 16));
    }
  }

  const Arguments& arguments_;
  int token_;
  int first_channel_;
  int quad_lane_;
  float channel_scales_[8];  // the tile's, dealt out over the warp
  float token_scales_[2];
};

template <class Sum>
__device__ inline void multiply_tiles(const Ring& ring, const Arguments& arguments, int warp) {
  const auto lane = static_cast<int>(threadIdx.x % kWarpSize);
  Turn turn;
  await_previous_kernel();
  for_each_tile(arguments.order, [&](int first_token, int channel_tile) {
    const TileWriter writer(arguments, first_token + 16 * warp + lane / 4, channel_tile * kTileChannels, lane);
    Sums<Sum> sums = {};
    multiply_tile(sums, ring, turn, arguments.steps, warp / 4, lane);
    writer.store(sums);
  });
}

template <class Sum>
__global__ void __launch_bounds__(kThreads, 1) wide_gemm(const __grid_constant__ Arguments arguments) {
  extern __shared__ __align__(1024) std::uint8_t shared[];
  const Ring ring{shared_address(shared)};
  const int warp = warp_index();
  if (warp < kStages && sm90::elect_one()) {
    ring.full(warp).init(1);
    ring.empty(warp).init(2 * kMultiplyingWarps);
    sm90::publish_barriers();
  }
  if (warp == kMultiplyingWarps) sm90::prefetch_map(arguments.x);
  __syncthreads();
  sm90::sync_cluster();
  release_next_kernel();

  if (warp >= kMultiplyingWarps) {
    sm90::give_up_registers<40>();
    if (warp == kMultiplyingWarps && sm90::elect_one()) load_tiles(ring, arguments);
  } else {
    sm90::take_registers<232>();
    multiply_tiles<Sum>(ring, arguments, warp);
    sm90::sync_cluster();  // the other block signals this one's barriers until it is done
  }
}

}  // namespace

void launch_product(const DeviceInfo& info, ConstView x, const std::uint8_t* weights, const Finishing& finishing,
                    View y, Stream stream, DType operand_type) {
  const Arguments arguments{sm90::map_swizzled_boxes(pipeline::in_16_bit_units(x), kBlockTokens),
                            weights,
                            static_cast<int>(ceil_div(x.cols, kStepInputs)),
                            pipeline::tile_order({.channels = kTileChannels, .tokens = kPairTokens}, y.rows, y.cols),
                            finishing,
                            y,
                            pipeline::has_aligned_rows(y)};
  const int pairs = std::min(arguments.order.count, info.processors / 2);
  launch(operand_type == DType::i8 ? wide_gemm<int> : wide_gemm<float>, {dim3(2 * pairs), kThreads, kSharedBytes, 2},
         stream, arguments);
}

}  // namespace nibblebench::linear::cuda::wide
