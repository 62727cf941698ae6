// Block sparsity for up to 16 tokens. A thread block has half of the channels of a row of tiles. Its warps take turns
// along the row and load weights straight to registers, so no warp waits for another before the final sum.
#include "nibblebench/linear/cuda/sparse/tiles.cuh"

namespace nibblebench::linear::cuda::sparse {
namespace {

constexpr int kWarps = 16;
constexpr int kStrips = 2;
constexpr int kChannels = kStrips * pipeline::kStripChannels;

constexpr int kRowBytes = kBlockSide * 2;

// The XOR puts one chunk of eight neighbouring tokens in different banks.
__device__ inline int chunk_offset(int token, int chunk) { return token * kRowBytes + (chunk ^ token % 8) * 16; }

// Two inputs of a token, or 0 past the edges of x.
__device__ inline std::uint32_t load_inputs(const ConstView& x, int token, int input) {
  const auto* from = static_cast<const std::uint16_t*>(x.data) + token * x.stride + input;
  return token < x.rows && input < x.cols ? *reinterpret_cast<const std::uint32_t*>(from) : 0;
}

// Over eight tokens such narrow loads are too many, so the inputs under a tile pass through the warp's shared memory.
template <int Tokens>
__device__ inline void stage_inputs(std::uint32_t staged, const ConstView& x, int column, int lane) {
  const int input = column * kBlockSide + lane % 8 * 8;
  __syncwarp();
#pragma unroll
  for (int first = 0; first < Tokens; first += kWarpSize / 8) {
    const int token = first + lane / 8;
    const bool inside = token < x.rows && input < x.cols;
    const auto* from = static_cast<const std::uint16_t*>(x.data) + (inside ? token * x.stride + input : 0);
    copy_async_16(staged + chunk_offset(token, lane % 8), from, inside ? 16 : 0);
  }
  commit_copies();
  await_copies<0>();
  __syncwarp();
}

template <class T, int TokenTiles>
__device__ inline void multiply_tile(float (&sums)[kStrips][TokenTiles][4], const TileCall& call, int tile,
                                     int first_strip, std::uint32_t staged, int lane) {
  const int column = call.columns[tile];
  const std::uint8_t* values = call.values + std::int64_t{tile} * kTileBytes;
  uint4 fragments[kTileSlices][kStrips];
#pragma unroll
  for (int i = 0; i < kTileSlices * kStrips; ++i) {
    const std::uint8_t* from = values + fragment_offset(first_strip + i % kStrips, i / kStrips, lane);
    fragments[i / kStrips][i % kStrips] = load_streaming(reinterpret_cast<const uint4*>(from));
  }
  await_previous_kernel();
  if constexpr (TokenTiles > 1) stage_inputs<8 * TokenTiles>(staged, call.x, column, lane);
#pragma unroll
  for (int i = 0; i < 2 * TokenTiles; ++i) {
    const int half = i / TokenTiles;
    std::uint32_t x[4];
    if constexpr (TokenTiles > 1) {
      load_matrices(x, staged + chunk_offset(i % TokenTiles * 8 + lane % 8, 4 * half + lane / 8));
    } else {
#pragma unroll
      for (int j = 0; j < 4; ++j)
        x[j] = load_inputs(call.x, lane / 4, column * kBlockSide + (4 * half + j) * 8 + lane % 4 * 2);
    }
#pragma unroll
    for (int j = 0; j < 2 * kStrips; ++j) {
      const int slice = j / kStrips;
      const uint4& a = fragments[2 * half + slice][j % kStrips];
      mma_16x8x16<T>(sums[j % kStrips][i % TokenTiles], {a.x, a.y, a.z, a.w}, x[2 * slice], x[2 * slice + 1]);
    }
  }
}

template <int TokenTiles>
constexpr pipeline::PartialLayout kPartials{kWarps, 4 * TokenTiles, Divisor(kChannels / 2)};

template <class T, int TokenTiles>
__global__ void __launch_bounds__(kWarps* kWarpSize, 2) tiles_gemv(const __grid_constant__ TileCall call) {
  constexpr pipeline::PartialLayout kLayout = kPartials<TokenTiles>;
  constexpr int kStagedBytes = 8 * TokenTiles * kRowBytes;
  static_assert(kWarps * kStagedBytes <= kLayout.bytes());
  __shared__ __align__(128) std::uint8_t partials[kLayout.bytes()];  // until the end, each warp's inputs
  const int lane = static_cast<int>(threadIdx.x % kWarpSize);
  const int warp = warp_index();
  const int first_channel = static_cast<int>(blockIdx.x) * kChannels;
  const std::int32_t* offsets = call.row_offsets + first_channel / kBlockSide;
  release_next_kernel();

  float sums[kStrips][TokenTiles][4] = {};
  const int end = offsets[1];
#pragma unroll 1
  for (int tile = offsets[0] + warp; tile < end; tile += kWarps) {
    multiply_tile<T>(sums, call, tile, first_channel % kBlockSide / pipeline::kStripChannels,
                     shared_address(partials) + warp * kStagedBytes, lane);
  }
  await_previous_kernel();  // a warp may have had no tile

  __syncthreads();
  pipeline::store_partials(sums, partials, kLayout, warp, 0);
  __syncthreads();
  pipeline::reduce_and_store<Output<T>, 1>(call.parameters, call.y, partials, kLayout,
                                           pipeline::output_share(call.y, first_channel, 0, 8 * TokenTiles),
                                           kWarps * kWarpSize);
}

template <class T>
auto kernel_for(std::int64_t tokens) {
  return tokens <= 8 ? tiles_gemv<T, 1> : tiles_gemv<T, 2>;
}

}  // namespace

void launch_tiles_gemv(const TileCall& call, Stream stream) {
  launch(call.y.dtype == DType::f16 ? kernel_for<__half>(call.y.rows) : kernel_for<__nv_bfloat16>(call.y.rows),
         {dim3(static_cast<unsigned>(ceil_div(call.y.cols, kChannels))), kWarps * kWarpSize}, stream, call);
}

}  // namespace nibblebench::linear::cuda::sparse
