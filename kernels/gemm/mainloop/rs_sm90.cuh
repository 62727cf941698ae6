// Hopper's kernel for one matrix, with A in registers: producer warps fill a ring for up to six consumer warpgroups.
#pragma once

#include "nibblebench/gemm/mainloop/consumer_sm90.cuh"
#include "nibblebench/gemm/scheduler/fixup_sm90.cuh"

namespace nibblebench::gemm {

template <class Format, class E, class Scheduler, int Tokens, int Tiles>
__device__ inline void consume(const HopperParams& launch, const Ring& ring, std::uint8_t* shared,
                               const ThreadCoord& coord) {
  using Loop = Consumer<Format, Tiles, can_borrow_slots(Tokens)>;
  const Params& params = launch.params;
  const Plan& plan = launch.plan;
  Loop loop(ring, launch, coord);
  const Scheduler scheduler(params, plan);
  scheduler.for_each([&](const WorkTile& work) {
    const E epilogue{params.epilogue};
    prefetch_terms(epilogue, params.y, work.first_channel, plan.tiling.channels);
    typename Loop::template Accumulators<Tokens> acc = {};
    loop.template multiply<Tokens>(acc, work.k_tiles);
    if (!is_persistent(plan.tiling.kernel)) {
      return store_split_k(acc, ring, shared + kBarrierBytes, epilogue, params.y, plan, work, coord);
    }
    if constexpr (has_stream_k(Tokens)) {
      const Fixup fixup(params, plan, scheduler.schedule(), ring);
      if (!scheduler.schedule().finishes(work)) return fixup.send(acc, coord);
      fixup.add_to(acc, work, loop.state, coord);
    }
    loop.template with_room_for_outputs<Tokens>(
        [&](std::uint32_t room) { stage_and_store(acc, room, epilogue, launch, work, coord); });
  });
  ptx::tma_store_wait_read();  // shared memory must outlive them
}

/// The producer warps load weights, load activations, announce the fixup, and load block scales.
template <class Format, class Scheduler, int Tokens>
__device__ inline void produce(const HopperParams& launch, const Ring& ring, int producer) {
  const Scheduler scheduler(launch.params, launch.plan);
  const Fixup fixup(launch.params, launch.plan, scheduler.schedule(), ring);
  PipelineState state;
  // After a tile's k-tiles come the stages of any fixup, which only the last tile has, and then its outputs' slots.
  const auto walk = [&](const auto& load_tile, const auto& load_fixup) {
    int owed = 0;
    const auto lend_slots = [&] {
#pragma unroll 1
      for (; can_borrow_slots(Tokens) && owed > 0; --owed, state.advance(1, ring.stages)) ring.acquire(state).arrive();
    };
    scheduler.for_each([&](const WorkTile& work) {
      lend_slots();
      load_tile(work);
      if (can_borrow_slots(Tokens) && scheduler.schedule().finishes(work)) owed = output_slots(launch.plan.tiling);
    });
    load_fixup();
    lend_slots();
  };
  const auto pass_fixup = [&] { fixup.pass(state); };
  if (producer == 0) {
    if (!ptx::elect_one()) return;
    walk([&](const WorkTile& work) { load_weights<Format::kTraits.row_major>(ring, launch, work, state); }, pass_fixup);
  } else if (producer == 1) {
    if (!ptx::elect_one()) return;
    await_previous_kernel();
    walk([&](const WorkTile& work) { load_activations(ring, launch, work, state); },
         [&] { fixup.load(state, Tokens); });
  } else if (producer == 2) {
    fixup.announce();
  } else if constexpr (Format::kTraits.block_scales) {
    await_previous_kernel();
    walk([&](const WorkTile& work) { load_scales<Tokens>(ring, launch, work, state); }, pass_fixup);
    ptx::cp_async_wait_all();
  }
}

template <class Format, int Tokens, int Tiles>
constexpr int kMostThreads = most_warpgroups(Format::kTraits, Tokens, Tiles) * kWarpgroupSize +
                             producer_threads(Format::kTraits, Tokens, Tiles, true);

template <class Format, class E, class Scheduler, int Tokens, int Tiles>
__global__ void __launch_bounds__(kMostThreads<Format, Tokens, Tiles>, 1)
    rs_gemm(const __grid_constant__ HopperParams launch) {
  constexpr DecoderTraits kTraits = Format::kTraits;
  extern __shared__ __align__(1024) std::uint8_t shared[];
  const Plan& plan = launch.plan;
  const Tiling& tiling = plan.tiling;
  // The shuffle keeps the address in a register; the compiler would otherwise read it again at every k-tile.
  const Ring ring(__shfl_sync(~0U, ptx::shared_address(shared), 0),
                  stage_bytes(tiling.channels, Tokens, launch.params.tiles.tile_bytes, kTraits.block_scales),
                  tiling.stages, stages_outputs(tiling) ? tiling.channels * Tokens * 2 : 0);
  const int warp = warp_index();
  const int producer = warp - plan.consumer_warps();

  if (producer == 0 && kTraits.row_major) ptx::prefetch_tensormap(launch.weights_map);
  if (producer == 1) ptx::prefetch_tensormap(launch.x_map);
  if (producer < 0 && ptx::elect_one()) {
    // Every consumer arrives for its own reads. That costs no more than one for each warp, and racecheck can follow it.
    ring.init(warp, plan.consumer_warps(), kTraits.block_scales ? 2 + kWarpSize : 2,
              plan.slice_warpgroups.value() * kWarpgroupSize);
  }
  __syncthreads();
  ptx::pdl_launch_dependents();

  constexpr bool kMovesRegisters = moves_registers(Tokens, Tiles);
  constexpr bool kThreeGroups = most_warpgroups(kTraits, Tokens, Tiles) == 3;
  if (producer >= 0) {
    if constexpr (kMovesRegisters) ptx::setmaxnreg_dec<kThreeGroups ? 32 : 40>();
    produce<Format, Scheduler, Tokens>(launch, ring, producer);
  } else {
    if constexpr (kMovesRegisters) ptx::setmaxnreg_inc<kThreeGroups ? 160 : 232>();
    if (warp == 0 && plan.maps_y && plan.last_first_token > 0) ptx::prefetch_tensormap(launch.y_maps[0]);
    if (warp == 1 && plan.maps_y) ptx::prefetch_tensormap(launch.y_maps[1]);
    const int warpgroup = warp / kTileWarps;
    const ThreadCoord coord{warp, lane_index(), warpgroup / plan.slice_warpgroups,
                            warpgroup % plan.slice_warpgroups * Tiles};
    consume<Format, E, Scheduler, Tokens, Tiles>(launch, ring, shared, coord);
  }
}

}  // namespace nibblebench::gemm
