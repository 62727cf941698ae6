// Block sparsity. A thread block walks one row of the weights' tiles, and loads only those and the inputs under them.
#include "nibblebench/common/for_each.hpp"
#include "nibblebench/linear/cuda/sparse/tiles.cuh"

namespace nibblebench::linear::cuda::sparse {
namespace {

constexpr int kWarps = 8;
constexpr int kThreads = kWarps * kWarpSize;
constexpr int kRowChunks = 8;  // of 16 bytes
constexpr int kRowBytes = 16 * kRowChunks;

/// A warp sums `Strips` strips of 16 channels for `TokenTiles` tiles of 8 tokens.
template <int Strips, int TokenTiles, int Stages>
struct Shape {
  static constexpr int kStrips = Strips;
  static constexpr int kTokenTiles = TokenTiles;
  static constexpr int kStages = Stages;
  static constexpr int kChannelWarps = pipeline::kStripsPerBlock / Strips;
  static constexpr int kTokens = kWarps / kChannelWarps * TokenTiles * 8;
  static constexpr int kStageBytes = kTileBytes + kTokens * kRowBytes;
};

// The XOR puts one chunk of eight neighbouring tokens in different banks.
__device__ inline int input_offset(int token, int chunk) {
  return kTileBytes + token * kRowBytes + (chunk ^ (token % 8)) * 16;
}

template <int Tokens>
__device__ inline void load_stage(std::uint32_t stage, const std::uint8_t* tile, const ConstView& x, int first_token,
                                  int column) {
  constexpr int kRowsAtOnce = kThreads / kRowChunks;
  const int row = static_cast<int>(threadIdx.x / kRowChunks);
  const int chunk = static_cast<int>(threadIdx.x % kRowChunks);
#pragma unroll
  for (int first = 0; first < kTileBytes; first += kThreads * 16) {
    copy_async_16(stage + first + threadIdx.x * 16, tile + first + threadIdx.x * 16);
  }
  const int input = column * kBlockSide + chunk * 8;
  const auto* from =
      static_cast<const std::uint16_t*>(x.data) + (first_token + row) * x.stride + (input < x.cols ? input : 0);
  const int tokens = min(Tokens, static_cast<int>(x.rows) - first_token);
#pragma unroll
  for (int first = 0; first < Tokens; first += kRowsAtOnce) {
    if (first + row < tokens)
      copy_async_16(stage + input_offset(first + row, chunk), from + first * x.stride, input < x.cols ? 16 : 0);
  }
}

template <class T, int Strips, int TokenTiles>
__device__ inline void multiply_stage(float (&sums)[Strips][TokenTiles][4], std::uint32_t stage, int channel,
                                      int token) {
  const int lane = static_cast<int>(threadIdx.x % kWarpSize);
#pragma unroll
  for (int half = 0; half < 2; ++half) {
    std::uint32_t x[TokenTiles][4];
#pragma unroll
    for (int tile = 0; tile < TokenTiles; ++tile) {
      load_matrices(x[tile], stage + input_offset(token + 8 * tile + lane % 8, 4 * half + lane / 8));
    }
#pragma unroll
    for (int i = 0; i < 2 * Strips; ++i) {
      const int strip = i % Strips;
      const int slice = i / Strips;
      std::uint32_t a[4];
      load_fragment(a, stage + fragment_offset(channel / 16 + strip, 2 * half + slice, lane));
#pragma unroll
      for (int tile = 0; tile < TokenTiles; ++tile)
        mma_16x8x16<T>(sums[strip][tile], a, x[tile][2 * slice], x[tile][2 * slice + 1]);
    }
  }
}

template <class T, class S>
__global__ void __launch_bounds__(kThreads, 2)
    multiply_tiles(const __grid_constant__ TileCall call, Divisor tile_rows) {
  extern __shared__ __align__(128) std::uint8_t stages[];
  const int tile_row = static_cast<int>(blockIdx.x) % tile_rows;
  const int first_token = static_cast<int>(blockIdx.x) / tile_rows * S::kTokens;
  const int channel = warp_index() % S::kChannelWarps * S::kStrips * 16;
  const int token = warp_index() / S::kChannelWarps * S::kTokenTiles * 8;
  release_next_kernel();
  TileRow row(call, tile_row);
  await_previous_kernel();

  const auto stage_of = [&](int tile) { return shared_address(stages) + tile % S::kStages * S::kStageBytes; };
  const auto load = [&](int tile) {
    if (tile < row.size())
      load_stage<S::kTokens>(stage_of(tile), row.values(tile), call.x, first_token, row.take_column(tile));
    commit_copies();
  };
#pragma unroll 1
  for (int tile = 0; tile < S::kStages - 1; ++tile) load(tile);
  float sums[S::kStrips][S::kTokenTiles][4] = {};
#pragma unroll 1
  for (int tile = 0; tile < row.size(); ++tile) {
    await_copies<S::kStages - 2>();
    __syncthreads();
    load(tile + S::kStages - 1);
    multiply_stage<T>(sums, stage_of(tile), channel, token);
  }

#pragma unroll
  for (int strip = 0; strip < S::kStrips; ++strip) {
    store_strip<T>(sums[strip], call, tile_row * kBlockSide + channel + 16 * strip, first_token + token);
  }
}

template <class S>
void launch_shape(const TileCall& call, Stream stream) {
  const auto tile_rows = static_cast<int>(ceil_div(call.y.cols, kBlockSide));
  const dim3 grid(static_cast<unsigned>(tile_rows * ceil_div(call.y.rows, S::kTokens)));
  launch(call.y.dtype == DType::f16 ? multiply_tiles<__half, S> : multiply_tiles<__nv_bfloat16, S>,
         {grid, kThreads, S::kStages * S::kStageBytes}, stream, call, Divisor(tile_rows));
}

}  // namespace

void launch_tiles(const DeviceInfo& info, const TileCall& call, Stream stream) {
  using Narrow = Shape<1, 1, 9>;
  using Middle = Shape<2, 2, 6>;
  using Wide = Shape<4, 4, 2>;
  if (call.y.rows <= Narrow::kTokens) return launch_shape<Narrow>(call, stream);
  const bool fills_gpu = ceil_div(call.y.cols, kBlockSide) * (call.y.rows / Wide::kTokens) >= info.processors;
  fills_gpu ? launch_shape<Wide>(call, stream) : launch_shape<Middle>(call, stream);
}

}  // namespace nibblebench::linear::cuda::sparse

template void nibblebench::for_each_on_cuda(Stream, std::int64_t, std::int64_t,
                                            const linear::cuda::sparse::PackTilePair&);
