// Up to 16 tokens. Weights go straight from memory to registers, with no barrier before the final sum: a block owns a
// few strips of channels, and its warps take turns along K. Many small warps hide the latency of memory better than
// prefetching does.
#include "nibblebench/common/cuda/launch.cuh"
#include "nibblebench/common/pipeline/epilogue.cuh"
#include "nibblebench/common/pipeline/schedule.hpp"
#include "nibblebench/w4a16/cuda/format.cuh"

namespace nibblebench::w4a16::cuda {
namespace {

// Lane (g, t) takes whole pieces: slices t and t + 4. The order of the inputs within a multiply is then not the natural
// one, but x is loaded in the same order.
constexpr int kHalves = 2;

/// A lane's weights for one step, and its walk through the steps of its warp.
template <class F, int Strips>
struct Weights {
  uint4 pieces[Strips][kHalves];
  uint2 scales[Strips][F::kSmallGroups ? kHalves : 1];
  const std::uint8_t* next;
  int to_scales;
  unsigned half_scale_bytes;

  __device__ Weights(const pipeline::Operands& operands, int scale_sets, int first_strip, int step, int lane)
      : half_scale_bytes(scale_sets / kHalves * kScaleSetBytes) {
    const int strip = first_strip % kStripsPerBlock;
    const int piece = strip * kStripBytes + piece_offset(lane / 4, lane % 4);
    next = operands.weights + operands.blocks.offset(first_strip / kStripsPerBlock, step) + piece;
    to_scales = slice_scales_offset(scale_sets, strip, lane, F::kSmallGroups ? lane % 4 : 0) - piece;
  }

  __device__ void load_next(unsigned bytes_apart) {
#pragma unroll
    for (int s = 0; s < Strips; ++s) {
      const std::uint8_t* first_scales = next + to_scales + scale_offset(s, 0);
      scales[s][0] = load_streaming(reinterpret_cast<const uint2*>(first_scales));
      if constexpr (F::kSmallGroups) {
        scales[s][1] = load_streaming(reinterpret_cast<const uint2*>(first_scales + half_scale_bytes));
      }
#pragma unroll
      for (int half = 0; half < kHalves; ++half) {
        const std::uint8_t* piece = next + s * kStripBytes + half * kStripBytes / kHalves;
        pieces[s][half] = load_streaming(reinterpret_cast<const uint4*>(piece));
      }
    }
    next += bytes_apart;
  }
};

// In PTX, so that it stays one predicated load.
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

  __device__ void load_next(int inputs_apart) {
#pragma unroll
    for (int tile = 0; tile < TokenTiles; ++tile) {
#pragma unroll
      for (int i = 0; i < 2 * kHalves; ++i) {
        const int input = i / 2 * (kStepInputs / kHalves) + i % 2 * 8;
        eights[tile][i / 2][i % 2] = load_or_zero(next + tile * tile_stride + input, input < inputs_left[tile]);
      }
      inputs_left[tile] -= inputs_apart;
    }
    next += static_cast<unsigned>(inputs_apart);
  }
};

__device__ inline std::uint32_t word_of(const uint4& words, int index) {
  const std::uint32_t all[] = {words.x, words.y, words.z, words.w};
  return all[index];
}

// Word j of a piece has inputs 2j and 2j + 1 of both eights, so two words make two multiplies, one for each eight.
template <class F, int TokenTiles>
__device__ inline void multiply_piece(float (&sums)[TokenTiles][4], const uint4& piece,
                                      const typename F::Decoder& decoder, const Activations<TokenTiles>& x, int half) {
#pragma unroll
  for (int word = 0; word < 4; word += 2) {
    std::uint32_t even[4];
    std::uint32_t odd[4];
    decoder.decode(word_of(piece, word), even);
    decoder.decode(word_of(piece, word + 1), odd);
#pragma unroll
    for (int e = 0; e < 2; ++e) {
      const std::uint32_t a[4] = {even[2 * e], even[2 * e + 1], odd[2 * e], odd[2 * e + 1]};
#pragma unroll
      for (int tile = 0; tile < TokenTiles; ++tile) {
        const uint4& eight = x.eights[tile][half][e];
        mma_16x8x16<typename F::Element>(sums[tile], a, word_of(eight, word), word_of(eight, word + 1));
      }
    }
  }
}

template <class F, int Strips, int TokenTiles>
__global__ void __maxnreg__(pipeline::gemv_registers(Strips* kStripChannels, TokenTiles * 8, F::kDecoderSize))
    gemv(const __grid_constant__ pipeline::Operands operands, const __grid_constant__ Parameters parameters,
         pipeline::TileOrder order) {
  extern __shared__ __align__(16) std::uint8_t partials[];
  const int lane = static_cast<int>(threadIdx.x % kWarpSize);
  const int warp = warp_index();
  const int warps = static_cast<int>(blockDim.x / kWarpSize);
  const auto [token_tile, channel_tile] = order.place(static_cast<int>(blockIdx.x));
  const int first_token = token_tile * TokenTiles * 8;
  const int first_channel = channel_tile * Strips * kStripChannels;

  Weights<F, Strips> weights(operands, parameters.scale_sets, channel_tile * Strips, warp, lane);
  Activations<TokenTiles> x(operands.x, first_token, warp, lane);
  release_next_kernel();
  weights.load_next(warps * operands.blocks.block_bytes);
  await_previous_kernel();
  pipeline::prefetch_finish<F>(parameters, operands.y, first_channel, Strips * kStripChannels);

  float sums[Strips][TokenTiles][4] = {};
#pragma unroll 1
  for (int next_step = warp + warps;; next_step += warps) {
    x.load_next(warps * kStepInputs);
#pragma unroll
    for (int half = 0; half < kHalves; ++half) {
#pragma unroll
      for (int s = 0; s < Strips; ++s) {
        const typename F::Decoder decoder(weights.scales[s][F::kSmallGroups ? half : 0], parameters);
        multiply_piece<F>(sums[s], weights.pieces[s][half], decoder, x, half);
      }
    }
    if (next_step >= operands.blocks.steps) break;
    weights.load_next(warps * operands.blocks.block_bytes);
  }

  const pipeline::PartialLayout layout{warps, TokenTiles * 4, Divisor(Strips * 8)};
  pipeline::store_partials(sums, partials, layout, warp, 0);
  __syncthreads();
  pipeline::reduce_and_store<F, 1>(parameters, operands.y, partials, layout,
                                   pipeline::output_share(operands.y, first_channel, first_token, TokenTiles * 8),
                                   static_cast<int>(blockDim.x));
}

template <class F, int TokenTiles>
auto kernel_for(int channels) {
  return channels == kStripChannels ? gemv<F, 1, TokenTiles> : gemv<F, 2, TokenTiles>;
}

}  // namespace

void launch_gemv(const Call& call) {
  const pipeline::Tiling& tiling = call.tiling;
  const pipeline::TileOrder order = tile_order(tiling, call.operands.y.rows, call.operands.y.cols);
  const LaunchShape shape{dim3(order.count), threads_of(tiling),
                          static_cast<std::size_t>(shared_bytes_of(tiling, call.operands.blocks))};
  with_format(call, [&]<class F>(F) {
    launch(tiling.tokens == 8 ? kernel_for<F, 1>(tiling.channels) : kernel_for<F, 2>(tiling.channels), shape,
           call.stream, call.operands, call.parameters, order);
  });
}

}  // namespace nibblebench::w4a16::cuda
