// Block sparsity for many tokens, on Hopper. A row of tiles alone would load too much of x for its work, so four rows,
// a warpgroup each, share one stream of x. Each multiplies by the columns that it has a tile for, and lets the others
// pass.
#include "nibblebench/common/cuda/tensor_map.hpp"
#include "nibblebench/common/cuda/wgmma_sm90.cuh"
#include "nibblebench/common/pipeline/ring_sm90.cuh"
#include "nibblebench/linear/cuda/sparse/tiles.cuh"

namespace nibblebench::linear::cuda::sparse {
namespace {

using pipeline::hopper::Turn;

constexpr int kRows = kSharedTileChannels / kBlockSide;
constexpr int kWarps = kRows * pipeline::kStripsPerBlock;
constexpr int kThreads = (kRows + 1) * sm90::kWarpgroupSize;
constexpr int kTokens = kSharedTileTokens;
constexpr int kBoxBytes = kTokens * kBlockSide * 2;
constexpr int kStripBytes = kTileBytes / pipeline::kStripsPerBlock;

// A deep ring of x lets the rows drift apart, as their tiles are unevenly spread.
constexpr int kBoxStages = 8;
constexpr int kStripStages = 3;
constexpr int kBoxesAt = pipeline::kWgmmaBarrierBytes;
constexpr int kStripsAt = kBoxesAt + kBoxStages * kBoxBytes;
constexpr int kSharedBytes = kStripsAt + kWarps * kStripStages * kStripBytes;

struct BoxRing {
  std::uint32_t base;

  [[nodiscard]] __device__ sm90::Barrier full(int slot) const { return {base + slot * sm90::Barrier::kBytes}; }
  [[nodiscard]] __device__ sm90::Barrier empty(int slot) const { return full(kBoxStages + slot); }
  [[nodiscard]] __device__ std::uint32_t box(int slot) const { return base + kBoxesAt + slot * kBoxBytes; }
};

__device__ inline void load_boxes(const BoxRing& ring, const CUtensorMap& x, int first_token, int columns) {
  await_previous_kernel();
  Turn turn;
#pragma unroll 1
  for (int column = 0; column < columns; ++column, turn.advance(1, kBoxStages)) {
    ring.empty(turn.slot).wait(turn.parity ^ 1);
    ring.full(turn.slot).arrive_expecting(kBoxBytes);
    sm90::copy_box(ring.box(turn.slot), x, first_token, column * kBlockSide, ring.full(turn.slot));
  }
}

// A warp's walk through the boxes of x.
struct BoxReader {
  const BoxRing& ring;
  Turn turn{};
  int column = 0;

  [[nodiscard]] __device__ std::uint32_t await() const {
    ring.full(turn.slot).wait(turn.parity);
    return ring.box(turn.slot);
  }

  __device__ void release() {
    if (sm90::elect_one()) ring.empty(turn.slot).arrive();
    turn.advance(1, kBoxStages);
    ++column;
  }

  __device__ void skip_to(int wanted) {
#pragma unroll 1
    while (column < wanted) {
      ring.full(turn.slot).wait(turn.parity);
      release();
    }
  }
};

// Each lane copies and reads only its own fragments, so weights need no barrier.
template <class T>
__device__ inline void multiply_row(float (&sums)[kTokens / 8][4], const BoxRing& ring, TileRow row, int warp,
                                    int columns) {
  const int lane = static_cast<int>(threadIdx.x % kWarpSize);
  const auto fragments = [&](int tile, int slice) {
    return ring.base + kStripsAt + (warp * kStripStages + tile % kStripStages) * kStripBytes +
           fragment_offset(0, slice, lane);
  };
  const auto load = [&](int tile) {
#pragma unroll
    for (int slice = 0; slice < kTileSlices && tile < row.size(); ++slice) {
      copy_async_16(fragments(tile, slice),
                    row.values(tile) + fragment_offset(warp % pipeline::kStripsPerBlock, slice, lane));
    }
    commit_copies();
  };
  for (int tile = 0; tile < kStripStages; ++tile) load(tile);

  // A tile is multiplied in halves, so that the next one's first half is fetched while the tensor cores still work.
  std::uint32_t a[2][kTileSlices / 2][4];
  const auto fetch = [&](int tile, int half) {
#pragma unroll
    for (int i = 0; i < kTileSlices / 2; ++i) load_fragment(a[half][i], fragments(tile, 2 * half + i));
  };
  const auto multiply = [&](std::uint64_t x, int half) {
    sm90::pin(a[half]);
    sm90::begin_multiplies();
#pragma unroll
    for (int i = 0; i < kTileSlices / 2; ++i) sm90::multiply_async<T>(sums, a[half][i], x + 4 * half + 2 * i);
    sm90::commit_multiplies();
  };

  BoxReader boxes{ring};
  int wanted = row.take_column(0);
  await_copies<kStripStages - 1>();
  fetch(0, 0);
  fetch(0, 1);
  sm90::pin(sums);
#pragma unroll 1
  for (int tile = 0; tile < row.size(); ++tile) {
    boxes.skip_to(wanted);
    const std::uint64_t x = sm90::describe_swizzled(boxes.await());
    multiply(x, 0);
    multiply(x, 1);
    load(tile + kStripStages);
    wanted = row.take_column(tile + 1);
    await_copies<kStripStages - 1>();
    sm90::await_multiplies<1>();
    fetch(tile + 1, 0);
    sm90::await_multiplies<0>();
    boxes.release();
    fetch(tile + 1, 1);
  }
  sm90::pin(sums);
  boxes.skip_to(columns);
}

template <class T>
__global__ void __launch_bounds__(kThreads, 1)
    multiply_shared_tiles(const __grid_constant__ CUtensorMap x, const __grid_constant__ TileCall call,
                          pipeline::TileOrder order) {
  extern __shared__ __align__(1024) std::uint8_t shared[];
  const BoxRing ring{__shfl_sync(~0U, shared_address(shared), 0)};
  const int warp = warp_index();
  const pipeline::TileOrder::Place place = order.place(static_cast<int>(blockIdx.x));
  const int first_token = place.token_tile * kTokens;
  const int columns = ceil_div(static_cast<int>(call.x.cols), kBlockSide);
  if (warp < kBoxStages && sm90::elect_one()) {
    ring.full(warp).init(1);
    ring.empty(warp).init(kWarps);
    sm90::publish_barriers();
  }
  __syncthreads();
  release_next_kernel();

  if (warp >= kWarps) {
    sm90::give_up_registers<32>();
    if (warp == kWarps && sm90::elect_one()) load_boxes(ring, x, first_token, columns);
  } else {
    sm90::take_registers<112>();
    const int first_channel = place.channel_tile * kSharedTileChannels + warp * pipeline::kStripChannels;
    float sums[kTokens / 8][4] = {};
    multiply_row<T>(sums, ring, TileRow(call, first_channel / kBlockSide), warp, columns);
    store_strip<T>(sums, call, first_channel, first_token);
  }
}

}  // namespace

void launch_shared_tiles(const TileCall& call, Stream stream) {
  const pipeline::TileOrder order =
      pipeline::tile_order({.channels = kSharedTileChannels, .tokens = kTokens}, call.y.rows, call.y.cols);
  launch(call.y.dtype == DType::f16 ? multiply_shared_tiles<__half> : multiply_shared_tiles<__nv_bfloat16>,
         {dim3(order.count), kThreads, kSharedBytes}, stream, sm90::map_swizzled_boxes(call.x, kTokens), call, order);
}

}  // namespace nibblebench::linear::cuda::sparse
