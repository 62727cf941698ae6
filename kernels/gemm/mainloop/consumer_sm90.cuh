// The consumers of Hopper's main loop, with A in registers and B in shared memory. Weights are decoded in registers and
// are A; tokens are the N dimension, so few tokens waste nothing. A warpgroup has one or two weight tiles.
#pragma once

#include "nibblebench/gemm/epilogue/store_sm90.cuh"
#include "nibblebench/gemm/mainloop/producers_sm90.cuh"
#include "nibblebench/ptx/wgmma.cuh"

namespace nibblebench::gemm {

/// Where a k-block's inputs lie in a stage, in the units of a descriptor.
__device__ constexpr int k_block_offset(int tokens, int k_block) {
  return (k_block / 2 * tokens * kKTileBytes / 2 + k_block % 2 * kKBlockBytes) / 16;
}

/// A consumer thread's walk along the ring. `Borrows` allows a `direct` tiling.
template <class Format, int Tiles, bool Borrows = false>
class Consumer {
 public:
  using Mma = typename Format::Mma;
  template <int Tokens>
  using Accumulators = typename Mma::Accumulator[Tiles][Tokens / 8][4];

  PipelineState state;

  __device__ Consumer(const Ring& ring, const HopperParams& launch, const ThreadCoord& coord)
      : state{coord.k_slice},
        ring_(ring),
        launch_(launch),
        coord_(coord),
        first_(launch.params.decode, coord.warp_tile(), coord.lane),
        second_(first_) {}

  /// Adds this k-slice's share of the next `k_tiles` stages, which hold `Tokens` tokens. With `Drains` no MMA runs on
  /// into the next k-tile. A kernel with several widths needs that, or ptxas reserves each loop's operands in all the
  /// others.
  template <int Tokens, bool Drains = false>
  __device__ void multiply(Accumulators<Tokens>& acc, int k_tiles) {
    if constexpr (Format::kTraits.promotes) {
      multiply_and_promote<Tokens>(acc, k_tiles);
    } else {
      multiply_in_place<Tokens, Drains>(acc, k_tiles);
    }
  }

  /// Calls store(address) with room for the outputs of the warpgroup's weight tiles.
  template <int Tokens, class Store>
  __device__ void with_room_for_outputs(const Store& store) {
    constexpr int kTileBytes = Tokens * kTileChannels * 2;
    const Plan& plan = launch_.plan;
    std::uint32_t room = ring_.output() + coord_.first_tile * kTileBytes;
    const int slots = Borrows ? output_slots(plan.tiling) : 0;
#pragma unroll 1
    for (int i = 0; i < slots; ++i, state.advance(1, ring_.stages)) {
      ring_.wait(state);
      if (i == coord_.first_tile / 2) {
        borrowed_ = state.slot;
        room = ring_.activations(state.slot) + coord_.first_tile % 2 * kTileBytes;
      } else {
        ring_.empty(state.slot).arrive();
      }
    }
    store(room);
    // Otherwise the TMA has the next k-tile's time to read them.
    if (!plan.maps_y || slots == ring_.stages) return_borrowed();
  }

 private:
  using WarpTile = typename Format::WarpTile;

  /// The k-blocks that are decoded at once. Beside the most accumulators there are registers for only one.
  template <int Tokens>
  static constexpr int kBatch = Tiles * Tokens > 256 ? 1 : 2;

  __device__ void return_borrowed() {
    if (!Borrows || borrowed_ < 0) return;
    ptx::tma_store_wait_read();
    ring_.empty(borrowed_).arrive();
    borrowed_ = -1;
  }

  /// Returns the descriptor of its activations.
  [[nodiscard]] __device__ std::uint64_t await_stage() const {
    ring_.wait(state);
    return ptx::wgmma_descriptor(ring_.activations(state.slot));
  }

  [[nodiscard]] __device__ std::uint32_t weight_tile(int i) const {
    return ring_.weights(state.slot) + (coord_.first_tile + i) * launch_.params.tiles.tile_bytes;
  }

  /// Decodes a batch and starts its MMAs, then waits for those of the previous batch, so that the two overlap.
  template <int Tokens>
  __device__ void multiply_batch(Accumulators<Tokens>& acc, std::uint64_t x, int first) const {
    typename Mma::Operand a[kBatch<Tokens>][Tiles];
#pragma unroll
    for (int i = 0; i < kBatch<Tokens> * Tiles; ++i) {
      a[i / Tiles][i % Tiles] = (i % Tiles == 0 ? first_ : second_).decode(first + i / Tiles);
      ptx::pin(a[i / Tiles][i % Tiles].registers);
    }
    ptx::wgmma_fence();
#pragma unroll
    for (int i = 0; i < kBatch<Tokens> * Tiles; ++i) {
      Mma::start(acc[i % Tiles], a[i / Tiles][i % Tiles], x + k_block_offset(Tokens, first + i / Tiles));
    }
    ptx::wgmma_commit();
    ptx::wgmma_wait<1>();
  }

  template <int Tokens, bool Drains>
  __device__ void multiply_in_place(Accumulators<Tokens>& acc, int k_tiles) {
    const int k_slices = launch_.plan.tiling.k_slices;
    ptx::pin(acc);
    int previous_slot = -1;
    int left = k_tiles - coord_.k_slice;
#pragma unroll 1
    do {
      const std::uint64_t x = await_stage();
      first_.load(weight_tile(0));
      if constexpr (Tiles > 1) second_.load(weight_tile(1));
      multiply_batch<Tokens>(acc, x, 0);
      if (previous_slot >= 0) ring_.empty(previous_slot).arrive();
#pragma unroll
      for (int first = kBatch<Tokens>; first < kKBlocks; first += kBatch<Tokens>) multiply_batch<Tokens>(acc, x, first);
      return_borrowed();
      previous_slot = state.slot;
      if (Drains || (Tokens >= kFewestDrainingTokens && launch_.plan.drains)) {
        ptx::wgmma_wait<0>();
        ring_.empty(state.slot).arrive();
        previous_slot = -1;
      }
      state.advance(k_slices, ring_.stages);
      left -= k_slices;
    } while (left > 0);
    ptx::wgmma_wait<0>();
    ptx::pin(acc);
    if (previous_slot >= 0) ring_.empty(previous_slot).arrive();
  }

  /// Sums four MMAs at a time from zero, and adds that in f32. While one warpgroup adds, another has the tensor cores.
  template <int Tokens>
  __device__ void multiply_and_promote(Accumulators<Tokens>& acc, int k_tiles) {
    constexpr int kSpan = Format::kTraits.sparse ? 4 : 2;
    const int k_slices = launch_.plan.tiling.k_slices;
    float part[Tokens / 8][4] = {};
#pragma unroll 1
    for (int k_tile = coord_.k_slice; k_tile < k_tiles; k_tile += k_slices, state.advance(k_slices, ring_.stages)) {
      const std::uint64_t x = await_stage();
#pragma unroll
      for (int i = 0; i < Tiles * kKBlocks; i += kSpan) {
        const int w = i / kKBlocks;
        const bool last = i + kSpan == Tiles * kKBlocks;
        if (i % kKBlocks == 0) first_.load(weight_tile(w));
        multiply_from_zero<Tokens, kSpan>(part, x, i % kKBlocks);
        if (last && !Format::kTraits.block_scales) ring_.empty(state.slot).arrive();
        add<Tokens>(acc[w], part, w, i % kKBlocks / 2);
        if (last && Format::kTraits.block_scales) ring_.empty(state.slot).arrive();
        ptx::pin(acc[w]);
      }
      return_borrowed();
    }
  }

  template <int Tokens, int Span>
  __device__ void multiply_from_zero(float (&part)[Tokens / 8][4], std::uint64_t x, int first) const {
    typename Mma::Operand a[Span];
#pragma unroll
    for (int i = 0; i < Span; ++i) a[i] = first_.decode(first + i);
#pragma unroll
    for (auto& operand : a) ptx::pin(operand.registers);
    ptx::pin(part);
    ptx::wgmma_fence();
    Mma::template start<false>(part, a[0], x + k_block_offset(Tokens, first));
#pragma unroll
    for (int i = 1; i < Span; ++i) Mma::start(part, a[i], x + k_block_offset(Tokens, first + i));
    ptx::wgmma_commit();
    ptx::wgmma_wait<0>();
    ptx::pin(part);
  }

  template <int Tokens>
  __device__ void add(float (&acc)[Tokens / 8][4], const float (&part)[Tokens / 8][4], int w, int block) const {
    const StageScales scales{ring_.scales(state.slot), Tokens};
    const auto pair_at = [](std::uint32_t address) {
      return Format::kTraits.block_scales ? std::bit_cast<float2>(ptx::ld_shared<uint2>(address)) : float2{1, 1};
    };
    const float2 channels = pair_at(scales.of_tile(coord_.first_tile + w, block));
#pragma unroll
    for (int i = 0; i < Tokens / 8; ++i) {
      promote(acc[i], part[i], channels, pair_at(scales.of_token(block, 8 * i + coord_.lane % 4 * 2)));
    }
  }

  const Ring& ring_;
  const HopperParams& launch_;
  const ThreadCoord& coord_;
  WarpTile first_;
  WarpTile second_;
  int borrowed_ = -1;  ///< The slot that holds the last outputs.
};

}  // namespace nibblebench::gemm
