// Hopper's kernel for stacked matrices. It has the ring, the consumers and the fixup of the kernel for one matrix. What
// differs is that only the device knows its tiles; that x is gathered by cp.async, as the TMA cannot; and that each
// tile runs a main loop of its own width.
#pragma once

#include "nibblebench/gemm/epilogue/store_rows_sm90.cuh"
#include "nibblebench/gemm/formats/format.hpp"
#include "nibblebench/gemm/heuristics/grouped_tiling.hpp"
#include "nibblebench/gemm/mainloop/consumer_sm90.cuh"
#include "nibblebench/gemm/scheduler/fixup_sm90.cuh"
#include "nibblebench/gemm/scheduler/grouped.cuh"

namespace nibblebench::gemm {
namespace grouped {

template <class Format, bool ManyTokens>
constexpr RingShape kShape = ring_shape(Format::kTraits, ManyTokens);

/// One of the two warps that gather x. Of every eight tokens it has four, and eight lanes copy 128 bytes of each.
/// As in FlashAttention-3's paged loads, the barrier alone orders these copies before the MMAs.
template <int MostTokens, bool InBlocks>
class Gather {
 public:
  __device__ Gather(const HopperParams& launch, const WorkTile& work, int half)
      : launch_(launch), work_(work), first_(4 * half + lane_index() / 8) {
#pragma unroll
    for (int i = 0; i < kWords; ++i) {
      rows_[i] = held(i) < rows_of(work) ? BlockPerGroupedTile::row_of(launch.params, work.first_token + held(i)) : 0;
    }
  }

  __device__ void load(const Ring& ring, int slot, int k_tile, int width) const {
    const ConstView& x = launch_.params.x;
    const int column = k_tile * kKTileValues + lane_index() % 8 * 8;
    const std::uint32_t pitch = 2 * static_cast<std::uint32_t>(x.stride);
    const auto* from = static_cast<const std::uint8_t*>(x.data) + 2 * column;
    asm volatile("" : "+l"(from));  // or each row would work it out again
    const int columns = static_cast<int>(x.cols) - column;
    const int tokens = rows_of(work_) - first_;
    const std::uint32_t to = ring.activations(slot) + swizzled_offset(first_, lane_index() % 8 * 16);
#pragma unroll
    for (int first = 0; first < MostTokens / 8; first += kBatch) {
      if (8 * first >= rows_of(work_)) break;
      const std::uint8_t* rows[kBatch];
#pragma unroll
      for (int i = first; i < first + kBatch && i < MostTokens / 8; ++i) {
        rows[i - first] = from + std::uint64_t{__shfl_sync(~0U, rows_[i / 8], i % 8, 8)} * pitch;
      }
#pragma unroll
      for (int i = first; i < first + kBatch && i < MostTokens / 8; ++i) {
        ptx::cp_async_16_if(8 * i < tokens, to + swizzled_offset(8 * i, 0), rows[i - first], columns > 0);
        ptx::cp_async_16_if(8 * i < tokens, to + width * 128 + swizzled_offset(8 * i, 0), rows[i - first] + 128,
                            columns > 64);
      }
    }
    if constexpr (InBlocks) {
      const StageScales scales{ring.scales(slot), width};
#pragma unroll
      for (int i = 0; i < kWords; ++i) {
        if (held(i) < rows_of(work_))
          scales.load_token(launch_.params.block_scales, k_tile, held(i), static_cast<int>(rows_[i]));
      }
      if (first_ < 4) scales.load_tiles(launch_, work_, k_tile, lane_index());
    }
  }

 private:
  static constexpr int kBatch = 4;  ///< Rows whose shuffles overlap, with no branch between them.
  static constexpr int kWords = ceil_div(MostTokens, 64);

  /// The token whose row of x this lane keeps in rows_[i].
  [[nodiscard]] __device__ int held(int i) const { return 64 * i + lane_index() % 8 * 8 + first_; }

  const HopperParams& launch_;
  const WorkTile& work_;
  int first_;
  std::uint32_t rows_[kWords];
};

/// The producer warps load weights, gather x, announce the fixup, and gather x. Each lane that gathers arrives.
template <class Format, bool ManyTokens>
__device__ __forceinline__ void produce(const HopperParams& launch, const Ring& ring, const GroupedScheduler& scheduler,
                                        int producer) {
  constexpr RingShape kRing = kShape<Format, ManyTokens>;
  const Fixup fixup(launch.params, launch.plan, scheduler.schedule(), ring);
  if (producer == 2) return fixup.announce();
  PipelineState state;
  int width = 0;
  if (producer == 0) {
    scheduler.for_each([&](const WorkTile& work) {
      if (ptx::elect_one()) load_weights<Format::kTraits.row_major>(ring, launch, work, state);
      __syncwarp();
    });
  } else {
    await_previous_kernel();
    scheduler.for_each([&](const WorkTile& work) {
      const Gather<kRing.most_tokens(), Format::kTraits.block_scales> gather(launch, work, producer / 2);
      width = kRing.width_for(rows_of(work));
      for_each_k_tile(work, ring, state, [&](int k_tile) {
        const ptx::Mbarrier full = ring.acquire(state);
        gather.load(ring, state.slot, k_tile, width);
        full.arrive_after_cp_async();
      });
    });
  }
  const bool leads = ptx::elect_one();
  if (producer == 1 && leads) {
    fixup.load(state, width);
  } else if (producer != 0 || leads) {
    fixup.pass(state);
  }
  ptx::cp_async_wait_all();
}

/// Calls visit<width>() for the narrowest that covers the rows.
template <RingShape Shape, int Index = 0, class Visit>
__device__ __forceinline__ void with_width(int rows, const Visit& visit) {
  constexpr int kWidth = Shape.widths[Index];
  if constexpr (kWidth < Shape.most_tokens()) {
    if (rows > kWidth) return with_width<Shape, Index + 1>(rows, visit);
  }
  visit.template operator()<kWidth>();
}

template <class Format, bool ManyTokens>
__device__ __forceinline__ void consume(const HopperParams& launch, const Ring& ring, const GroupedScheduler& scheduler,
                                        int warp) {
  constexpr RingShape kRing = kShape<Format, ManyTokens>;
  using Loop = Consumer<Format, kRing.tiles>;
  const Params& params = launch.params;
  const Plan& plan = launch.plan;
  const ThreadCoord coord{warp, lane_index(), 0, warp / kTileWarps * kRing.tiles};
  const Fixup fixup(params, plan, scheduler.schedule(), ring);
  Loop loop(ring, launch, coord);
  scheduler.for_each([&](const WorkTile& work) __attribute__((always_inline)) {
    const auto epilogue = ExpertEpilogue<typename Format::Output>::of(params, work.expert);
    prefetch_terms(epilogue, params.y, work.first_channel, plan.tiling.channels);
    const bool finishes = scheduler.schedule().finishes(work);
    const bool few = !ManyTokens && rows_of(work) <= kMostUnstagedTokens;
    // The widths share only the rounded outputs: were the accumulators shared, ptxas would serialize the MMAs.
    Pairs<kRing.tiles, kRing.most_tokens() / 8> pairs = {};
    with_width<kRing>(rows_of(work), [&]<int Width>() __attribute__((always_inline)) {
      typename Loop::template Accumulators<Width> acc = {};
      loop.template multiply<Width, true>(acc, work.k_tiles);
      if (!finishes) return fixup.send(acc, coord);
      fixup.add_to(acc, work, loop.state, coord);
#pragma unroll
      for (int w = 0; w < kRing.tiles; ++w) {
        const ChannelTerms terms =
            epilogue.terms(work.first_channel + 2 * coord.channel_pair(w), static_cast<int>(params.y.cols));
#pragma unroll
        for (int i = 0; i < Width / 4; ++i) {
          pairs[w][i / 2][i % 2] = epilogue.affine(terms, acc[w][i / 2][i % 2], acc[w][i / 2][2 + i % 2], 1);
        }
      }
      if constexpr (!ManyTokens && Width <= kMostUnstagedTokens) {
        store_from_registers<Width / 8>(pairs, epilogue, params.y, work, coord);
      }
    });
    if (finishes && !few) store_rows(pairs, ring, epilogue, launch, work, coord);
  });
  ptx::tma_store_wait_read();
}

}  // namespace grouped

template <class Format, bool ManyTokens>
__global__ void __launch_bounds__(grouped::kShape<Format, ManyTokens>.threads(), 1)
    grouped_gemm(const __grid_constant__ HopperParams launch) {
  extern __shared__ __align__(1024) std::uint8_t shared[];
  const Params& params = launch.params;
  const Plan& plan = launch.plan;
  const Tiling& tiling = plan.tiling;
  const Ring ring(__shfl_sync(~0U, ptx::shared_address(shared), 0),
                  stage_bytes(tiling.channels, tiling.tokens, params.tiles.tile_bytes, Format::kTraits.block_scales),
                  tiling.stages, tiling.channels * plan.staged_tokens * 2);
  auto& schedule = *reinterpret_cast<Schedule*>(shared + kBarrierBytes / 2);  // past the barriers
  const int warp = warp_index();
  const int producer = warp - plan.consumer_warps();

  if (producer == 0 && Format::kTraits.row_major) ptx::prefetch_tensormap(launch.weights_map);
  if (producer == 1 && plan.maps_y) ptx::prefetch_tensormap(launch.y_maps[0]);
  if (producer < 0 && ptx::elect_one()) {
    ring.init(warp, plan.consumer_warps(), 1 + 2 * kWarpSize, plan.slice_warpgroups.value() * kWarpgroupSize);
  }
  // The kernels after the first product start only after this wait, so they can read the table before their own.
  if (params.groups.first_product) await_previous_kernel();
  if (producer == 2 && ptx::elect_one()) {
    schedule = grouped_schedule(plan, *params.groups.entry_count, static_cast<int>(gridDim.x));
  }
  __syncthreads();
  ptx::pdl_launch_dependents();
  if (static_cast<int>(blockIdx.x) >= schedule.clusters) return await_previous_kernel();

  constexpr bool kTwoGroups = grouped::kShape<Format, ManyTokens>.warpgroups == 2;
  const GroupedScheduler scheduler(params, plan, schedule);
  if (producer >= 0) {
    ptx::setmaxnreg_dec<kTwoGroups ? 40 : 32>();
    grouped::produce<Format, ManyTokens>(launch, ring, scheduler, producer);
  } else {
    ptx::setmaxnreg_inc<kTwoGroups ? 232 : 112>();
    grouped::consume<Format, ManyTokens>(launch, ring, scheduler, warp);
  }
}

}  // namespace nibblebench::gemm
