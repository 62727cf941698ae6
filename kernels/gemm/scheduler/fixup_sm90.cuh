// Stream-K's fixup: how the partial sums of a tile that is cut along K reach the thread block that finishes it.
#pragma once

#include <bit>

#include "nibblebench/gemm/epilogue/store_sm90.cuh"

namespace nibblebench::gemm {

/// A peer writes its raw accumulators to the workspace and raises a flag. The finishing block loads them through its
/// ring as further stages, while it still multiplies: those of one weight tile are as large as a stage's activations.
/// It clears the flag again, and no 64-bit pattern but one counts as raised, so the workspace needs no clearing.
class Fixup {
 public:
  __device__ Fixup(const Params& params, const Plan& plan, const Schedule& schedule, const Ring& ring)
      : flags_(static_cast<std::uint64_t*>(params.workspace)), plan_(plan), schedule_(schedule), ring_(ring) {}

  /// For the consumers of a peer.
  template <class Accumulator, int Tiles, int TokenTiles>
  __device__ void send(const Accumulator (&acc)[Tiles][TokenTiles][4], const ThreadCoord& coord) const {
    auto* quads = reinterpret_cast<uint4*>(partials_of(own(), coord.first_tile) + lane_offset(coord));
#pragma unroll
    for (int w = 0; w < Tiles; ++w) {
#pragma unroll
      for (int tile = 0; tile < TokenTiles; ++tile) {
        const auto bits = [&](int i) { return std::bit_cast<std::uint32_t>(acc[w][tile][i]); };
        quads[w * ring_.activation_bytes / kQuadBytes + tile * kWarpgroupSize] = {bits(0), bits(1), bits(2), bits(3)};
      }
    }
    ptx::bar_arrive(kSentBarrier, sending_threads());
  }

  /// For a warp that has no other work, as raising the flag waits for all those stores.
  __device__ void announce() const {
    if (!schedule_.sends_partials(own())) return;
    ptx::bar_sync(kSentBarrier, sending_threads());
    if (ptx::elect_one()) ptx::st_release_gpu(flag_of(own()), kRaised);
  }

  /// For the producer of activations, after its last tile. It has waited for the previous kernel, whose flags are then
  /// clear.
  __device__ void load(PipelineState& state, int tokens) const {
    const int bytes = tokens * kKTileBytes;
    for_each_stage(schedule_.last_of_run(own()), state, [&](int peer, int tile) {
      if (tile == 0) lower_flag(peer);
      ptx::tma_load_bytes(ring_.activations(state.slot), partials_of(peer, tile), bytes, ring_.acquire(state, bytes));
    });
  }

  /// For the other producers, which have nothing for these stages.
  __device__ void pass(PipelineState& state) const {
    for_each_stage(schedule_.last_of_run(own()), state,
                   [&](int /*peer*/, int /*tile*/) { ring_.acquire(state).arrive(); });
  }

  /// For the consumers, after each segment that they do not send on.
  template <class Accumulator, int Tiles, int TokenTiles>
  __device__ void add_to(Accumulator (&acc)[Tiles][TokenTiles][4], const Segment& segment, PipelineState& state,
                         const ThreadCoord& coord) const {
    for_each_stage(segment, state, [&](int /*peer*/, int tile) {
      ring_.wait(state);
      const std::uint32_t quads = ring_.activations(state.slot) + lane_offset(coord);
#pragma unroll
      for (int w = 0; w < Tiles; ++w) {
        if (tile == coord.first_tile + w) add_quads(acc[w], quads);
      }
      ring_.empty(state.slot).arrive();
    });
  }

 private:
  static constexpr int kSentBarrier = 8;  ///< Past those of the warpgroups.
  static constexpr int kQuadBytes = sizeof(uint4);
  static constexpr std::uint64_t kRaised = 0x7fa5'c3e1'7f96'b4d2;  // as f16, bf16 or f32 it holds NaNs no kernel makes

  __device__ static int own() { return static_cast<int>(blockIdx.x); }

  __device__ static int lane_offset(const ThreadCoord& coord) {
    return (coord.warp_tile() * kWarpSize + coord.lane) * kQuadBytes;
  }

  template <class Accumulator, int TokenTiles>
  __device__ static void add_quads(Accumulator (&acc)[TokenTiles][4], std::uint32_t quads) {
#pragma unroll
    for (int tile = 0; tile < TokenTiles; ++tile) {
      const auto quad = ptx::ld_shared<uint4>(quads + tile * kWarpgroupSize * kQuadBytes);
      acc[tile][0] += std::bit_cast<Accumulator>(quad.x);
      acc[tile][1] += std::bit_cast<Accumulator>(quad.y);
      acc[tile][2] += std::bit_cast<Accumulator>(quad.z);
      acc[tile][3] += std::bit_cast<Accumulator>(quad.w);
    }
  }

  [[nodiscard]] __device__ int weight_tiles() const { return plan_.tiling.channels / kTileChannels; }
  [[nodiscard]] __device__ int sending_threads() const {
    return plan_.slice_warpgroups.value() * kWarpgroupSize + kWarpSize;
  }
  [[nodiscard]] __device__ std::uint64_t* flag_of(int peer) const { return flags_ + peer * kFixupFlags; }

  [[nodiscard]] __device__ std::uint8_t* partials_of(int peer, int tile) const {
    auto* first = reinterpret_cast<std::uint8_t*>(flag_of(static_cast<int>(gridDim.x)));
    return first + (peer * weight_tiles() + tile) * ring_.activation_bytes;
  }

  /// Waits until it is raised.
  __device__ void lower_flag(int peer) const {
    while (ptx::ld_acquire_gpu(flag_of(peer)) != kRaised) {
    }
    ptx::fence_proxy_async_global();
    *flag_of(peer) = 0;
  }

  /// Calls visit(peer, weight tile) and advances the state, for all that this segment is sent.
  template <class Visit>
  __device__ void for_each_stage(const Segment& segment, PipelineState& state, const Visit& visit) const {
    if (plan_.tiling.kernel != Kernel::stream_k || !schedule_.finishes(segment)) [[likely]]
      return;
    schedule_.for_each_peer(own(), segment, [&](int peer) {
#pragma unroll 1
      for (int tile = 0; tile < weight_tiles(); ++tile, state.advance(1, ring_.stages)) visit(peer, tile);
    });
  }

  std::uint64_t* flags_;
  const Plan& plan_;
  const Schedule& schedule_;
  const Ring& ring_;
};

}  // namespace nibblebench::gemm
