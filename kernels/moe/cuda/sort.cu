// Each block places one stretch of the slots, and one more block writes the table. They all need every expert's count.
// Few slots each block counts for itself, which costs less than waiting for the others. For many, a launch before
// counts each stretch.
#include "nibblebench/common/cuda/launch.cuh"
#include "nibblebench/gemm/scheduler/grouped.hpp"
#include "nibblebench/moe/cuda/kernels.hpp"
#include "nibblebench/moe/cuda/plan.hpp"
#include "nibblebench/ptx/warp.cuh"

namespace nibblebench::moe::cuda {
namespace {

using gemm::TokenTiles;

constexpr int kThreads = 512;

/// A thread's loads that are in flight together.
constexpr int kBatch = 8;

/// Tiles' widths fall into these, by 16 tokens. One warp writes the entries of each.
constexpr int kWidthClasses = 9;

/// The slots of one block.
struct Stretch {
  int first;
  int end;

  __device__ Stretch(const Sort& sort, int length)
      : first(static_cast<int>(blockIdx.x) * length),
        end(min(first + length, static_cast<int>(sort.slots.ids.size()))) {}
};

struct Counts {
  int* before;  ///< By expert, of the slots before the block's stretch.
  int* rest;
  int experts;

  [[nodiscard]] __device__ int total(int expert) const { return before[expert] + rest[expert]; }

  /// Calls visit(expert) for this lane's run of them.
  template <class Visit>
  __device__ void for_own(const Visit& visit) const {
    const int run = ceil_div(experts, kWarpSize);
#pragma unroll 4
    for (int expert = lane_index() * run; expert < min(experts, (lane_index() + 1) * run); ++expert) visit(expert);
  }
};

__device__ int thread_index() { return static_cast<int>(threadIdx.x); }

__device__ void clear(int* counts, int size) {
#pragma unroll 1
  for (int i = thread_index(); i < size; i += kThreads) counts[i] = 0;
  __syncthreads();
}

/// For a whole block. Calls use(index, load(index)) for each index in the range.
template <class Load, class Use>
__device__ void in_batches(int first, int end, const Load& load, const Use& use) {
#pragma unroll 1
  for (int base = first + thread_index(); base < end; base += kBatch * kThreads) {
    int values[kBatch];
#pragma unroll
    for (int i = 0; i < kBatch; ++i) values[i] = load(min(base + i * kThreads, end - 1));
#pragma unroll
    for (int i = 0; i < kBatch; ++i) {
      if (base + i * kThreads < end) use(base + i * kThreads, values[i]);
    }
  }
  __syncthreads();
}

/// Counts the slots before `middle` in `counts.before`, and the others in `counts.rest`.
__device__ void count_slots(const Sort& sort, const Counts& counts, int first, int middle, int end) {
  in_batches(
      first, end, [&](int slot) { return sort.slots.expert_of(slot); },
      [&](int slot, int expert) {
        if (expert >= 0) atomicAdd((slot < middle ? counts.before : counts.rest) + expert, 1);
      });
}

__device__ int sum_of_lanes_before(int own) {
  int sum = own;
#pragma unroll
  for (int distance = 1; distance < kWarpSize; distance *= 2) {
    const int other = __shfl_up_sync(~0U, sum, distance);
    if (lane_index() >= distance) sum += other;
  }
  return sum - own;
}

/// The widest tiles come first, so that blocks that take tiles in turn get like amounts of work.
__device__ void write_entries(const Sort& sort, const Counts& counts, int width_class) {
  const auto class_of = [](const TokenTiles& tiles) { return min((tiles.tokens - 1) / 16, kWidthClasses - 1); };
  int rows = 0;
  int own = 0;
  int wider = 0;
  counts.for_own([&](int expert) {
    const TokenTiles tiles = TokenTiles::of(counts.total(expert), sort.tile_tokens);
    rows += counts.total(expert);
    own += class_of(tiles) == width_class ? tiles.count : 0;
    wider += class_of(tiles) > width_class ? tiles.count : 0;
  });
  int row = sum_of_lanes_before(rows);
  int entry = __reduce_add_sync(~0U, wider) + sum_of_lanes_before(own);
  if (width_class == 0 && lane_index() == kWarpSize - 1) {
    *sort.row_count = row + rows;
    *sort.entry_count = entry + own;
  }
  counts.for_own([&](int expert) {
    const gemm::ExpertRows described{expert, row, counts.total(expert), entry};
    const TokenTiles tiles = TokenTiles::of(described.rows, sort.tile_tokens);
    row += described.rows;
    if (class_of(tiles) != width_class) return;
#pragma unroll 1
    for (int i = 0; i < tiles.count; ++i) sort.entries[entry++] = described;
  });
}

/// For one warp. Turns `counts.before` into each expert's next free row.
__device__ void find_first_rows(const Counts& counts) {
  int rows = 0;
  counts.for_own([&](int expert) { rows += counts.total(expert); });
  int start = sum_of_lanes_before(rows);
  counts.for_own([&](int expert) {
    const int total = counts.total(expert);
    counts.before[expert] += start;
    start += total;
  });
}

/// For a whole block. Its warps take turns, which keeps the slots in order.
__device__ void place_slots(const Sort& sort, const Counts& counts, const Stretch& stretch) {
  if (warp_index() == 0) find_first_rows(counts);
#pragma unroll 1
  for (int first = stretch.first; first < stretch.end; first += kThreads) {
    const int slot = first + thread_index();
    const int expert = slot < stretch.end ? sort.slots.expert_of(slot) : -1;
    const unsigned alike = __match_any_sync(~0U, expert);
    const int leader = __ffs(static_cast<int>(alike)) - 1;
    int row = 0;
#pragma unroll 1
    for (int turn = 0; turn < ceil_div(min(stretch.end - first, kThreads), kWarpSize); ++turn) {
      __syncthreads();
      if (turn != warp_index() || lane_index() != leader || expert < 0) continue;
      row = counts.before[expert];
      counts.before[expert] = row + __popc(alike);
    }
    row = __shfl_sync(~0U, row, leader) + __popc(alike & ((1U << lane_index()) - 1));
    if (expert >= 0) sort.tokens[row] = slot / sort.slots.top_k;
    if (slot < stretch.end) sort.rows[slot] = expert < 0 ? -1 : row;
  }
}

__global__ void __launch_bounds__(kThreads) count_stretches(const __grid_constant__ Sort sort, int length) {
  extern __shared__ int by_expert[];
  const int experts = sort.slots.experts;
  const Stretch stretch(sort, length);
  ptx::pdl_launch_dependents();
  clear(by_expert, experts);
  await_previous_kernel();
  count_slots(sort, {by_expert, by_expert, experts}, stretch.first, stretch.end, stretch.end);
#pragma unroll 1
  for (int i = thread_index(); i < experts; i += kThreads) sort.stretch_counts[blockIdx.x * experts + i] = by_expert[i];
}

__global__ void __launch_bounds__(kThreads)
    sort_slots(const __grid_constant__ Sort sort, int length, Divisor experts, bool counted, bool waits_last) {
  extern __shared__ int by_expert[];
  const Counts counts{by_expert, by_expert + experts.value(), experts.value()};
  const Stretch stretch(sort, length);
  const auto block = static_cast<int>(blockIdx.x);
  const auto stretches = static_cast<int>(gridDim.x) - 1;
  ptx::pdl_launch_dependents();
  clear(by_expert, 2 * counts.experts);
  if (!waits_last) await_previous_kernel();
  if (counted) {
    in_batches(
        0, stretches * counts.experts, [&](int i) { return sort.stretch_counts[i]; },
        [&](int i, int count) { atomicAdd((i / experts < block ? counts.before : counts.rest) + i % experts, count); });
  } else {
    count_slots(sort, counts, 0, stretch.first, static_cast<int>(sort.slots.ids.size()));
  }
  if (block < stretches) {
    place_slots(sort, counts, stretch);
  } else if (warp_index() < kWidthClasses && 16 * warp_index() < sort.tile_tokens) {
    write_entries(sort, counts, warp_index());
  }
  if (waits_last) await_previous_kernel();  // The product waits for this kernel alone.
}

}  // namespace

void launch_sort(const Sort& sort, bool beside_pass, Stream stream) {
  const auto slots = static_cast<int>(sort.slots.ids.size());
  const int length = round_up(ceil_div(slots, kMostStretches), kThreads);
  const int stretches = ceil_div(slots, length);
  const std::size_t bytes = sizeof(int) * sort.slots.experts;
  const bool counted = slots > kBatch * kThreads;
  if (counted) {
    launch(count_stretches, {dim3(stretches), kThreads, bytes, 1, true}, stream, sort, length);
    stream.overlap = true;
  }
  launch(sort_slots, {dim3(stretches + 1), kThreads, 2 * bytes, 1, true}, stream, sort, length,
         Divisor(sort.slots.experts), counted, beside_pass && !counted);
}

}  // namespace nibblebench::moe::cuda
