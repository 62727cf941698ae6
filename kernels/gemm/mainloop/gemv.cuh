// Up to 16 tokens. Weights go straight from memory to registers, with no barrier before the final sum: a block has one
// or two warp tiles, and its warps take turns along K. Many small warps hide the latency of memory better than
// prefetching does.
#pragma once

#include "nibblebench/gemm/epilogue/store.cuh"
#include "nibblebench/gemm/mainloop/gemv_operands.cuh"
#include "nibblebench/gemm/scheduler/tiles.cuh"
#include "nibblebench/ptx/pdl.cuh"

namespace nibblebench::gemm {

/// A decoder as its GEMV runs under KernelKey::scales_sums.
template <class Format>
struct ScalingSums : Format {
  template <int WarpTiles>
  using GemvWeights = typename Format::template GemvWeights<WarpTiles>::ScalingSums;
};

/// Adds every `apart`-th k-tile from `first` on, whose weights are already on their way.
template <class Accumulators, class Weights, class Inputs>
__device__ inline void gemv_loop(Accumulators& acc, Weights& weights, Inputs& x, int first, int apart, int k_tiles) {
#pragma unroll 1
  for (int next = first + apart;; next += apart) {
    x.load_next(apart);
    weights.multiply(acc, x);
    if (next >= k_tiles) break;
    weights.load_next(apart);
  }
}

/// For one thread of a block.
__device__ inline void prefetch_next_product(const NextProduct& next, int run, int piece) {
  if (piece < next.pieces)
    ptx::prefetch_l2(next.weights + run * next.pitch + piece * next.piece_bytes, next.piece_bytes);
}

/// Adds the warps' accumulators and stores the block's tile.
template <class E, class Accumulator, int WarpTiles, int TokenTiles>
__device__ inline void gemv_store(const Accumulator (&acc)[WarpTiles][TokenTiles][4], const E& epilogue, const View& y,
                                  const OutputTile& tile, int warp) {
  extern __shared__ __align__(16) std::uint8_t partials[];
  const PartialLayout layout{static_cast<int>(blockDim.x / kWarpSize), TokenTiles * 4, Divisor(WarpTiles * 8)};
  store_partials(acc, partials, layout, warp, 0);
  __syncthreads();
  reduce_and_store<1>(epilogue, y, partials, layout, OutputShare(tile, TokenTiles * 8), static_cast<int>(blockDim.x));
}

template <class Format, class E, int WarpTiles, int TokenTiles>
__global__ void __maxnreg__(gemv_registers(WarpTiles* kWarpChannels, TokenTiles * 8, Format::kTraits))
    gemv(const __grid_constant__ Params params, TileOrder order, const __grid_constant__ NextProduct next,
         Divisor next_runs) {
  using Weights = typename Format::template GemvWeights<WarpTiles>;
  const int lane = lane_index();
  const int warp = warp_index();
  const int warps = static_cast<int>(blockDim.x / kWarpSize);
  const BlockTile work = BlockPerTile::place(params, order, WarpTiles * kWarpChannels, TokenTiles * 8);
  const auto first = static_cast<unsigned>(work.first_channel) / kWarpChannels;

  Weights weights(params, {0, static_cast<int>(first / kTileWarps), static_cast<int>(first % kTileWarps), warp, lane});
  typename Weights::template Inputs<TokenTiles> x(params, work.first_token, work.end_token, warp, lane);
  ptx::pdl_launch_dependents();
  weights.load_next(warps);
  await_previous_kernel();
  const E epilogue{params.epilogue};
  prefetch_terms(epilogue, params.y, work.first_channel, WarpTiles * kWarpChannels);

  typename Format::Mma::Accumulator acc[WarpTiles][TokenTiles][4] = {};
  gemv_loop(acc, weights, x, warp, warps, params.tiles.k_tiles);
  gemv_store(acc, epilogue, params.y, work, warp);
  const auto block = static_cast<int>(blockIdx.x);
  if (epilogue.gates() && threadIdx.x == blockDim.x - 1)
    prefetch_next_product(next, block % next_runs, block / next_runs);
}

}  // namespace nibblebench::gemm
