// Experts' products for a few tokens, with no sorting: a block reads the routing itself. In the first product it has
// one slot. In the second it has a token, whose slots its warps take as one long K, so the weighted sum needs no pass.
#pragma once

#include <climits>

#include "nibblebench/gemm/epilogue/experts.cuh"
#include "nibblebench/gemm/heuristics/grouped_tiling.hpp"
#include "nibblebench/gemm/mainloop/gemv.cuh"
#include "nibblebench/gemm/mainloop/routed.hpp"

namespace nibblebench::gemm {

/// The grid is (rows of y, blocks of channels).
template <class Format, int WarpTiles>
__global__ void __maxnreg__(routed_gemv_registers(WarpTiles* kWarpChannels, Format::kTraits))
    routed_gemv(const __grid_constant__ Params params, const __grid_constant__ RoutedGemv routed) {
  using Weights = typename Format::template GemvWeights<WarpTiles>;
  using E = ExpertEpilogue<typename Format::Output>;
  __shared__ float2 partials[kGemvMostWarps][WarpTiles * 8];
  const bool first_product = params.groups.first_product;
  const int lane = lane_index();
  const int warp = warp_index();
  const int warps = static_cast<int>(blockDim.x / kWarpSize);
  const int k_slice = warp % routed.k_slices;
  const auto row = static_cast<int>(blockIdx.x);
  const auto warp_tile = static_cast<int>(blockIdx.y * WarpTiles);
  const int first_channel = warp_tile * kWarpChannels;
  const int terms = first_product ? 1 : routed.slots.top_k.value();

  // The second product starts only after this wait, so it can read the routing before its own.
  if (first_product) await_previous_kernel();
  ptx::pdl_launch_dependents();
  float2 totals[WarpTiles] = {};
#pragma unroll 1
  for (int slot = row * terms + warp / routed.k_slices; slot < (row + 1) * terms; slot += warps / routed.k_slices) {
    const int expert = routed.slots.expert_of(slot);
    if (expert < 0) continue;
    const int x_row = first_product ? slot / routed.slots.top_k : slot;
    Weights weights(params, {expert, warp_tile / kTileWarps, warp_tile % kTileWarps, k_slice, lane});
    typename Weights::template Inputs<1> x(params, x_row, x_row + 1, k_slice, lane);
    weights.load_next(routed.k_slices.value());
    const E epilogue = E::of(params, expert);
    if (k_slice == 0 && lane < 2 * WarpTiles) epilogue.prefetch(first_channel + 8 * lane);
    const float weight = first_product ? 1 : routed.slots.weight_of(slot);
    await_previous_kernel();
    float acc[WarpTiles][1][4] = {};
    gemv_loop(acc, weights, x, k_slice, routed.k_slices.value(), params.tiles.k_tiles);
    if (threadIdx.x == 0) prefetch_next_product(routed.next, expert, static_cast<int>(blockIdx.y));
#pragma unroll
    for (int w = 0; w < WarpTiles; ++w) {
      const ChannelTerms own = epilogue.terms(first_channel + w * kWarpChannels + lane / 4 * 2, INT_MAX);
      totals[w].x = fmaf(weight, fmaf(acc[w][0][0], own.scales.x, k_slice == 0 ? own.biases.x : 0), totals[w].x);
      totals[w].y = fmaf(weight, fmaf(acc[w][0][2], own.scales.y, k_slice == 0 ? own.biases.y : 0), totals[w].y);
    }
  }

#pragma unroll
  for (int w = 0; w < WarpTiles; ++w) {
    if (lane % 4 == 0) partials[warp][8 * w + lane / 4] = totals[w];
  }
  __syncthreads();
  if (threadIdx.x >= WarpTiles * 8) return;
  await_previous_kernel();
  float2 sum{};
#pragma unroll 4
  for (int source = 0; source < warps; ++source) {
    sum = {sum.x + partials[source][lane].x, sum.y + partials[source][lane].y};
  }
  const E epilogue = E::of(params, 0);
  std::uint32_t pair[] = {epilogue.round(sum.x, sum.y)};
  ColumnWriter(params.y, first_channel + 2 * lane, row + 1).finish(epilogue, row, 0, pair);
}

}  // namespace nibblebench::gemm
