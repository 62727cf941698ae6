// Up to 16 tokens. Weights go straight from memory to registers, with no barrier before the final sum: a block owns a
// few strips of channels, and its warps take turns along K.
#include "nibblebench/common/cuda/launch.cuh"
#include "nibblebench/w4a16/cuda/decoder.cuh"
#include "nibblebench/w4a16/cuda/epilogue.cuh"

namespace nibblebench::w4a16::cuda {
namespace {

// Lane (g, t) takes whole pieces: slices t and t + 4. The order of the inputs within a multiply is then not the natural
// one, but x is loaded in the same order.
constexpr int kHalves = 2;

template <class F, int Strips>
struct StepWeights {
  uint4 pieces[Strips][kHalves];
  uint2 scales[Strips][F::kSmallGroups ? kHalves : 1];
};

/// A lane's walk through the steps of its warp.
template <class F, int Strips>
class WeightStream {
 public:
  __device__ WeightStream(const Operands& operands, int first_strip, int warp, int warps, int lane) {
    const Blocks& blocks = operands.blocks;
    const int strip = first_strip % kStripsPerBlock;
    const int piece = strip * kStripBytes + piece_offset(lane / 4, lane % 4);
    next_ = operands.weights + blocks.offset(first_strip / kStripsPerBlock, warp) + piece;
    to_scales_ = slice_scales_offset(blocks, strip, lane, F::kSmallGroups ? lane % 4 : 0) - piece;
    half_scale_bytes_ = blocks.scale_sets / kHalves * kScaleSetBytes;
    stride_ = warps * blocks.block_bytes();
  }

  __device__ void load_next(StepWeights<F, Strips>& to) {
#pragma unroll
    for (int s = 0; s < Strips; ++s) {
      const std::uint8_t* scales = next_ + to_scales_ + scale_offset(s, 0);
      to.scales[s][0] = load_streaming(reinterpret_cast<const uint2*>(scales));
      if constexpr (F::kSmallGroups) {
        to.scales[s][1] = load_streaming(reinterpret_cast<const uint2*>(scales + half_scale_bytes_));
      }
#pragma unroll
      for (int half = 0; half < kHalves; ++half) {
        const std::uint8_t* piece = next_ + s * kStripBytes + half * kStripBytes / kHalves;
        to.pieces[s][half] = load_streaming(reinterpret_cast<const uint4*>(piece));
      }
    }
    next_ += stride_;
  }

  /// Starts a later step on its way to L2. Unlike a load, this takes no registers and nothing waits for it.
  __device__ void prefetch(unsigned steps_ahead) const {
    const std::uint8_t* piece = next_ + steps_ahead * stride_;
#pragma unroll
    for (int s = 0; s < Strips; ++s) {
      prefetch_to_l2(piece + s * kStripBytes + threadIdx.x % 2 * (kStripBytes / kHalves));
      prefetch_to_l2(piece + to_scales_ + scale_offset(s, 0));
    }
  }

  __device__ void copy_next(std::uint32_t to) {
#pragma unroll
    for (int s = 0; s < Strips; ++s) {
      copy_async_16(to + s * 1280 + threadIdx.x % 32 * 16, next_ + s * kStripBytes);
      copy_async_16(to + s * 1280 + 512 + threadIdx.x % 32 * 16, next_ + s * kStripBytes + 512);
      asm volatile("cp.async.ca.shared.global [%0],[%1],8;" ::"r"(to + s * 1280 + 1024 + threadIdx.x % 32 * 8),
                   "l"(next_ + to_scales_ + scale_offset(s, 0))
                   : "memory");
    }
    next_ += stride_;
  }

 private:
  const std::uint8_t* next_;
  int to_scales_;
  unsigned half_scale_bytes_;
  unsigned stride_;
};

// In PTX, so that it stays one predicated load, in its place among the weights' loads.
__device__ inline uint4 load_or_zero(const void* from, bool present) {
  uint4 value{};
  asm volatile("{.reg .pred p; setp.ne.u32 p,%5,0; @p ld.global.v4.u32 {%0,%1,%2,%3},[%4];}"
               : "+r"(value.x), "+r"(value.y), "+r"(value.z), "+r"(value.w)
               : "l"(from), "r"(static_cast<int>(present))
               : "memory");
  return value;
}

/// A lane's inputs for one step; 0 past the edges of x.
template <int TokenTiles>
struct Activations {
  uint4 eights[TokenTiles][kHalves][2];
  const std::uint16_t* next;
  std::int64_t tile_stride;
  int inputs_left[TokenTiles];

  __device__ Activations(const ConstView& x, int first_token, int step, int lane) : tile_stride(8 * x.stride) {
    const int token = first_token + lane / 4;
    const int input = step * kStepInputs + lane % 4 * kSliceInputs;
    next = static_cast<const std::uint16_t*>(x.data) + token * x.stride + input;
#pragma unroll
    for (int tile = 0; tile < TokenTiles; ++tile) {
      inputs_left[tile] = token + 8 * tile < x.rows ? static_cast<int>(x.cols) - input : 0;
    }
  }

  __device__ void load_next(unsigned steps_apart) {
#pragma unroll
    for (int tile = 0; tile < TokenTiles; ++tile) {
#pragma unroll
      for (int i = 0; i < 2 * kHalves; ++i) {
        const int input = i / 2 * (kStepInputs / kHalves) + i % 2 * 8;
        eights[tile][i / 2][i % 2] = load_or_zero(next + tile * tile_stride + input, input < inputs_left[tile]);
      }
      inputs_left[tile] -= static_cast<int>(steps_apart) * kStepInputs;
    }
    next += steps_apart * kStepInputs;
  }
};

__device__ inline std::uint32_t word_of(const uint4& words, int index) {
  const std::uint32_t all[] = {words.x, words.y, words.z, words.w};
  return all[index];
}

// Word j of a piece has inputs 2j and 2j + 1 of both eights, so two words make two multiplies, one for each eight.
template <class F, int Strips, int TokenTiles>
__device__ inline void multiply(float (&sums)[Strips][TokenTiles][4], const StepWeights<F, Strips>& weights,
                                const Activations<TokenTiles>& x, bool integer_zero) {
#pragma unroll
  for (int half = 0; half < kHalves; ++half) {
#pragma unroll
    for (int s = 0; s < Strips; ++s) {
      const typename F::Decoder decoder(weights.scales[s][F::kSmallGroups ? half : 0], integer_zero);
#pragma unroll
      for (int word = 0; word < 4; word += 2) {
        std::uint32_t even[4];
        std::uint32_t odd[4];
        decoder.decode(word_of(weights.pieces[s][half], word), even);
        decoder.decode(word_of(weights.pieces[s][half], word + 1), odd);
#pragma unroll
        for (int e = 0; e < 2; ++e) {
          const std::uint32_t a[4] = {even[2 * e], even[2 * e + 1], odd[2 * e], odd[2 * e + 1]};
#pragma unroll
          for (int tile = 0; tile < TokenTiles; ++tile) {
            const uint4& eight = x.eights[tile][half][e];
            mma_16x8x16<typename F::Element>(sums[s][tile], a, word_of(eight, word), word_of(eight, word + 1));
          }
        }
      }
    }
  }
}

template <class F, int Strips, int TokenTiles, int Mode>
__global__ void __launch_bounds__(gemv_most_warps(Strips* kStripChannels, TokenTiles * 8) * kWarpSize,
                                  Strips* TokenTiles == 1 && Mode != 2 ? 2 : 1)
    gemv(const __grid_constant__ Operands operands, TileOrder order, int distance) {
  extern __shared__ __align__(16) std::uint8_t partials[];
  const int lane = static_cast<int>(threadIdx.x % kWarpSize);
  const int warp = warp_index();
  const int warps = static_cast<int>(blockDim.x / kWarpSize);
  const auto [token_tile, channel_tile] = order.place(static_cast<int>(blockIdx.x));
  const int first_token = token_tile * TokenTiles * 8;
  const int first_channel = channel_tile * Strips * kStripChannels;
  const int steps = operands.blocks.steps;

  WeightStream<F, Strips> stream(operands, channel_tile * Strips, warp, warps, lane);
  StepWeights<F, Strips> weights;
  Activations<TokenTiles> x(operands.x, first_token, warp, lane);
  float sums[Strips][TokenTiles][4] = {};
  release_next_kernel();
  if constexpr (Mode == 0) {
    stream.load_next(weights);
#pragma unroll 1
    for (int ahead = 0; ahead < distance && warp + (ahead + 1) * warps < steps; ++ahead) stream.prefetch(ahead);
    await_previous_kernel();
    prefetch_bias(operands, first_channel, Strips * kStripChannels);
#pragma unroll 1
    for (int step = warp + warps;; step += warps) {
      x.load_next(warps);
      multiply(sums, weights, x, operands.integer_zero);
      if (step >= steps) break;
      if (distance > 0 && step + distance * warps < steps) stream.prefetch(distance);
      stream.load_next(weights);
    }
  } else if constexpr (Mode == 2) {
    await_previous_kernel();
    StepWeights<F, Strips> second;
    Activations<TokenTiles> x2(operands.x, first_token, warp + warps, lane);
#pragma unroll 1
    for (int step = warp; step < steps; step += 2 * warps) {
      stream.load_next(weights);
      if (step + warps < steps) stream.load_next(second);
      x.load_next(2 * warps);
      x2.load_next(2 * warps);
      multiply(sums, weights, x, operands.integer_zero);
      if (step + warps < steps) multiply(sums, second, x2, operands.integer_zero);
    }
  } else {
    constexpr int kStages = Mode;
    constexpr int kSlot = Strips * 1280;
    std::uint8_t* ring = partials + warp * kStages * kSlot;
#pragma unroll
    for (int i = 0; i < kStages; ++i) {
      if (warp + i * warps < steps) stream.copy_next(shared_address(ring) + i * kSlot);
      commit_copies();
      if (i == 0) {
        await_previous_kernel();
        x.load_next(warps);
      }
    }
    int slot = 0;
#pragma unroll 1
    for (int step = warp; step < steps; step += warps) {
      await_copies<kStages - 1>();
#pragma unroll
      for (int s = 0; s < Strips; ++s) {
        const std::uint8_t* at = ring + slot * kSlot + s * 1280;
        weights.pieces[s][0] = reinterpret_cast<const uint4*>(at)[lane];
        weights.pieces[s][1] = reinterpret_cast<const uint4*>(at + 512)[lane];
        weights.scales[s][0] = reinterpret_cast<const uint2*>(at + 1024)[lane];
      }
      multiply(sums, weights, x, operands.integer_zero);
      x.load_next(warps);
      if (step + kStages * warps < steps) stream.copy_next(shared_address(ring) + slot * kSlot);
      commit_copies();
      slot = slot + 1 == kStages ? 0 : slot + 1;
    }
    __syncthreads();
  }

  const PartialLayout layout{warps, TokenTiles * 4, Divisor(Strips * 8)};
#pragma unroll
  for (int s = 0; s < Strips; ++s) {
#pragma unroll
    for (int tile = 0; tile < TokenTiles; ++tile) {
      const int offset = layout.offset(warp, 4 * tile + lane % 4, 8 * s + lane / 4);
      *reinterpret_cast<float4*>(partials + offset) = as_quad(sums[s][tile]);
    }
  }
  __syncthreads();
  reduce_and_store<typename F::Element>(operands, partials, layout,
                                        output_share(operands.y, first_channel, first_token, TokenTiles * 8),
                                        static_cast<int>(blockDim.x));
}

template <class F, int TokenTiles, int Mode>
auto kernel_for(int channels) {
  if (channels == kStripChannels) return gemv<F, 1, TokenTiles, Mode>;
  return channels == 2 * kStripChannels ? gemv<F, 2, TokenTiles, Mode> : gemv<F, 4, TokenTiles, Mode>;
}

}  // namespace

void launch_gemv(const Operands& operands, const Tiling& tiling, Stream stream) {
  Tiling plain = tiling;
  plain.multicast = false;
  const TileOrder order = tile_order(plain, operands.y.rows, operands.y.cols);
  const LaunchShape shape{dim3(order.count), threads_of(tiling),
                          static_cast<std::size_t>(shared_bytes_of(tiling, operands.blocks))};
  if (tiling.multicast) {
    using F = Format<__half, false>;
    LaunchShape ring = shape;
    if (tiling.stages > 2)
      ring.shared_bytes = std::max<int>(ring.shared_bytes, tiling.k_groups * 3 * tiling.channels * 80);
    if (tiling.stages == 2)
      return launch(tiling.tokens == 8 ? kernel_for<F, 1, 2>(tiling.channels) : kernel_for<F, 2, 2>(tiling.channels),
                    ring, stream, operands, order, 0);
    return launch(tiling.tokens == 8 ? kernel_for<F, 1, 3>(tiling.channels) : kernel_for<F, 2, 3>(tiling.channels),
                  ring, stream, operands, order, 0);
  }
  with_format(operands, [&]<class F>(F) {
    launch(tiling.tokens == 8 ? kernel_for<F, 1, 0>(tiling.channels) : kernel_for<F, 2, 0>(tiling.channels), shape,
           stream, operands, order, tiling.stages);
  });
}

}  // namespace nibblebench::w4a16::cuda
