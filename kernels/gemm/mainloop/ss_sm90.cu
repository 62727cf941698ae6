// Hopper's main loop with both operands in shared memory, for row-major int8 or e4m3 weights and many tokens. Such a
// product reads twice the bytes per cycle of a 16-bit one, so pairs of SMs share their weights: each block of a cluster
// loads half of them, for both. A block has 128 tokens by 256 channels, and each consumer warpgroup half of the tokens.
#include "nibblebench/gemm/cuda/kernels.hpp"
#include "nibblebench/gemm/epilogue/writers.cuh"
#include "nibblebench/gemm/mainloop/ring_sm90.cuh"
#include "nibblebench/gemm/scheduler/plan.hpp"
#include "nibblebench/ptx/cluster.cuh"
#include "nibblebench/ptx/pdl.cuh"
#include "nibblebench/ptx/tma.cuh"
#include "nibblebench/ptx/warp.cuh"
#include "nibblebench/ptx/wgmma.cuh"

namespace nibblebench::gemm {
namespace {

constexpr int kChannels = kPairTiling.channels;
constexpr int kBlockTokens = kPairTiling.tokens / 2;
constexpr int kConsumerWarps = 8;
constexpr int kStageInputs = 128;
constexpr int kMmaInputs = 32;

template <class Accumulator>
using Accumulators = Accumulator[kChannels / 8][4];

__device__ inline int rank() { return static_cast<int>(blockIdx.x % 2); }

__device__ inline int stages_along_k(const Params& params) {
  return ceil_div(static_cast<int>(params.x.cols), kStageInputs / 2);
}

// Calls visit(first token, first channel) for this block's tiles.
template <class Visit>
__device__ inline void for_each_tile(const TileOrder& order, const Visit& visit) {
#pragma unroll 1
  for (auto tile = static_cast<int>(blockIdx.x / 2); tile < order.count; tile += static_cast<int>(gridDim.x / 2)) {
    const TileOrder::Place place = order.place(tile);
    visit(place.token_tile * kPairTiling.tokens + rank() * kBlockTokens, place.channel_tile * kChannels);
  }
}

__device__ inline void produce(const Ring& ring, const HopperParams& launch) {
  constexpr std::uint16_t kBothBlocks = 3;
  const int steps = stages_along_k(launch.params);
  PipelineState state;
  await_previous_kernel();
  for_each_tile(launch.plan.order, [&](int first_token, int first_channel) {
    const int first_group = (first_channel + rank() * kChannels / 2) / 32;
#pragma unroll 1
    for (int step = 0; step < steps; ++step, state.advance(1, ring.stages)) {
      const int column = step * kStageInputs / 2;
      const ptx::Mbarrier full = ring.acquire(state, ring.activation_bytes + ring.weight_bytes);
      ptx::tma_multicast_5d(ring.weights(state.slot) + rank() * ring.weight_bytes / 2, launch.weights_map,
                            {column, 0, 0, 0, first_group}, full, kBothBlocks);
      ptx::tma_load_2d(ring.activations(state.slot), launch.x_map, first_token, column, full);
    }
  });
}

// Either block's producer writes to both, so both must hear that a slot is free.
__device__ inline void release(const Ring& ring, int slot, int lane) {
  if (lane < 2) ptx::mbarrier_arrive_in(ring.empty(slot), lane);
}

__device__ inline std::uint64_t activations_of(const Ring& ring, int slot, int warpgroup) {
  return ptx::wgmma_descriptor(ring.activations(slot) + warpgroup * ring.activation_bytes / 2);
}

__device__ inline void multiply(Accumulators<int>& acc, const Ring& ring, PipelineState& state, int steps,
                                int warpgroup, int lane) {
  ptx::pin(acc);
  int previous_slot = 0;
  int step = 0;
#pragma unroll 1
  do {
    ring.wait(state);
    const std::uint64_t x = activations_of(ring, state.slot, warpgroup);
    const std::uint64_t w = ptx::wgmma_descriptor(ring.weights(state.slot));
    ptx::wgmma_fence();
#pragma unroll
    for (int k = 0; k < kStageInputs; k += kMmaInputs) ptx::wgmma_ss(acc, x + k / 16, w + k / 16);
    ptx::wgmma_commit();
    ptx::wgmma_wait<1>();
    if (step > 0) release(ring, previous_slot, lane);
    previous_slot = state.slot;
    state.advance(1, ring.stages);
  } while (++step < steps);
  ptx::wgmma_wait<0>();
  ptx::pin(acc);
  release(ring, previous_slot, lane);
}

// fp8 accumulators keep about 14 bits, so each stage's are added in f32, while the other warpgroup multiplies. The
// registers have room for half of them at a time.
__device__ inline void multiply(Accumulators<float>& acc, const Ring& ring, PipelineState& state, int steps,
                                int warpgroup, int lane) {
  constexpr int kHalfTiles = kChannels / 16;
  float part[kHalfTiles][4] = {};
#pragma unroll 1
  for (int step = 0; step < steps; ++step, state.advance(1, ring.stages)) {
    ring.wait(state);
    const std::uint64_t x = activations_of(ring, state.slot, warpgroup);
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const std::uint64_t w = ptx::wgmma_descriptor(ring.weights(state.slot) + half * ring.weight_bytes / 2);
      ptx::pin(part);
      ptx::wgmma_fence();
      ptx::wgmma_ss<false>(part, x, w);
#pragma unroll
      for (int k = kMmaInputs; k < kStageInputs; k += kMmaInputs) ptx::wgmma_ss<true>(part, x + k / 16, w + k / 16);
      ptx::wgmma_commit();
      ptx::wgmma_wait<0>();
      ptx::pin(part);
      if (half == 1) release(ring, state.slot, lane);
#pragma unroll
      for (int i = 0; i < 4 * kHalfTiles; ++i) acc[half * kHalfTiles + i / 4][i % 4] += part[i / 4][i % 4];
      ptx::pin(acc);
    }
  }
}

// The map of the weights shuffles their rows so that a lane has eight neighbouring channels of every 32, for two
// tokens that are eight apart. The tile's terms are dealt out over the warp, and loaded while it multiplies.
class TileWriter {
 public:
  __device__ TileWriter(const Params& params, int token, int first_channel, int lane)
      : epilogue_{params.epilogue}, y_(params.y), token_(token), first_channel_(first_channel), quad_lane_(lane % 4) {
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      scales_[i] = epilogue_.scales(first_channel + 8 * lane + 2 * i, static_cast<int>(y_.cols));
      biases_[i] = epilogue_.biases(first_channel + 8 * lane + 2 * i, static_cast<int>(y_.cols));
    }
#pragma unroll
    for (int row = 0; row < 2; ++row)
      token_scales_[row] = epilogue_.token_scale(token + 8 * row, static_cast<int>(y_.rows));
  }

  /// Each case has a loop of its own, as jumps over the others' code would miss the instruction cache.
  template <class Accumulator>
  __device__ void store(const Accumulators<Accumulator>& acc, bool aligned) const {
    if (aligned && epilogue_.params.is_affine()) {
      for_each_vector(acc, [&](int channel, const uint4(&vectors)[2]) {
#pragma unroll
        for (int i = 0; i < 2; ++i) {
          auto* const to = static_cast<std::uint16_t*>(y_.data) + (token_ + 8 * i) * y_.stride + channel;
          if (channel < y_.cols && token_ + 8 * i < y_.rows) *reinterpret_cast<uint4*>(to) = vectors[i];
        }
      });
    } else if (aligned) {
      for_each_vector(acc, [&](int channel, const uint4(&vectors)[2]) {
        if (channel >= y_.cols || token_ >= y_.rows) return;
        finish_vectors(epilogue_, y_, token_, 8, token_ + 8 < y_.rows ? 2 : 1, channel, vectors);
      });
    } else if (epilogue_.params.is_affine()) {
      for_each_vector(acc, [&](int channel, const uint4(&vectors)[2]) {
        store_unaligned(token_, channel, vectors[0]);
        store_unaligned(token_ + 8, channel, vectors[1]);
      });
    } else {
      for_each_vector(acc,
                      [&](int channel, const uint4(&vectors)[2]) { finish_pairs(channel, vectors[0], vectors[1]); });
    }
  }

 private:
  /// Calls visit(channel, vectors) with the rounded sums of eight channels, for the lane's two tokens.
  template <class Accumulator, class Visit>
  __device__ void for_each_vector(const Accumulators<Accumulator>& acc, const Visit& visit) const {
#pragma unroll
    for (int group = 0; group < kChannels / 32; ++group) {
      const int holder = 4 * group + quad_lane_;
      const auto take = [&](auto dealt) { return __shfl_sync(~0U, dealt, holder); };
      std::uint32_t pairs[8];
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        const ChannelTerms terms{{take(scales_[i].x), take(scales_[i].y)}, epilogue_.widen(take(biases_[i]))};
        const auto& quad = acc[4 * group + i];
        pairs[i] = epilogue_.affine(terms, quad[0], quad[1], token_scales_[0]);
        pairs[4 + i] = epilogue_.affine(terms, quad[2], quad[3], token_scales_[1]);
      }
      const uint4 vectors[] = {{pairs[0], pairs[1], pairs[2], pairs[3]}, {pairs[4], pairs[5], pairs[6], pairs[7]}};
      visit(first_channel_ + 8 * holder, vectors);
    }
  }

  /// In whole words where it can. In a row that starts within a word, those hold the pairs from the second channel on.
  __device__ void store_unaligned(int token, int channel, const uint4& vector) const {
    auto* const to = static_cast<std::uint16_t*>(y_.data) + token * y_.stride + channel;
    const int count = token < y_.rows ? min(static_cast<int>(y_.cols) - channel, 8) : 0;
    const auto odd = static_cast<int>(reinterpret_cast<std::uintptr_t>(to) / 2 % 2);
    if (odd != 0 && count > 0) *to = static_cast<std::uint16_t>(vector.x);
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const std::uint32_t pair = __funnelshift_r(word_of(vector, i), word_of(vector, min(i + 1, 3)), 16 * odd);
      const int first = odd + 2 * i;
      if (first + 1 < count) *reinterpret_cast<std::uint32_t*>(to + first) = pair;
      if (first + 1 == count) to[first] = static_cast<std::uint16_t>(pair);
    }
  }

  __device__ void finish_pairs(int channel, uint4 first, uint4 second) const {
#pragma unroll 1
    for (int i = 0; i < 4; ++i) {
      const ColumnWriter writer(y_, channel + 2 * i, static_cast<int>(y_.rows));
      std::uint32_t pairs[] = {first.x, second.x};
      writer.finish(epilogue_, token_, 8, pairs,
                    {writer.residual(epilogue_, token_), writer.residual(epilogue_, token_ + 8)});
      first = {first.y, first.z, first.w};
      second = {second.y, second.z, second.w};
    }
  }

  Epilogue<AnyOutput> epilogue_;
  const View& y_;
  int token_;
  int first_channel_;
  int quad_lane_;
  float2 scales_[4];
  std::uint32_t biases_[4];
  float token_scales_[2];
};

template <class Accumulator>
__device__ inline void consume(const Ring& ring, const HopperParams& launch, int warp) {
  const Params& params = launch.params;
  const int lane = lane_index();
  PipelineState state;
  await_previous_kernel();
  for_each_tile(launch.plan.order, [&](int first_token, int first_channel) {
    const TileWriter writer(params, first_token + 16 * warp + lane / 4, first_channel, lane);
    Accumulators<Accumulator> acc = {};
    multiply(acc, ring, state, stages_along_k(params), warp / 4, lane);
    writer.store(acc, launch.plan.aligned_y);
  });
}

template <class Accumulator>
__global__ void __launch_bounds__(kPairThreads, 1) ss_gemm(const __grid_constant__ HopperParams launch) {
  extern __shared__ __align__(1024) std::uint8_t shared[];
  constexpr StageBytes kBytes = kPairStageBytes;
  const Ring ring(ptx::shared_address(shared), kBytes, kPairStages);
  const int warp = warp_index();
  if (warp < kConsumerWarps && ptx::elect_one()) ring.init(warp, kConsumerWarps, 1, 2 * kConsumerWarps);
  if (warp == kConsumerWarps) ptx::prefetch_tensormap(launch.x_map);
  if (warp == kConsumerWarps + 1) ptx::prefetch_tensormap(launch.weights_map);
  __syncthreads();
  ptx::cluster_sync();
  ptx::pdl_launch_dependents();

  if (warp >= kConsumerWarps) {
    ptx::setmaxnreg_dec<40>();
    if (warp == kConsumerWarps && ptx::elect_one()) produce(ring, launch);
  } else {
    ptx::setmaxnreg_inc<232>();
    consume<Accumulator>(ring, launch, warp);
    ptx::cluster_sync();  // the other block signals this one's barriers until it is done
  }
}

}  // namespace

const void* ss_kernel(Input input) {
  return reinterpret_cast<const void*>(input == Input::int8 ? ss_gemm<int> : ss_gemm<float>);
}

}  // namespace nibblebench::gemm
