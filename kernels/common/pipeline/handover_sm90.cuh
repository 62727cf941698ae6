// How the sums of a tile that is cut along K reach the thread block that finishes it.
#pragma once

#include <bit>

#include "nibblebench/common/pipeline/outputs_sm90.cuh"

namespace nibblebench::pipeline::hopper {

/// A giver writes its raw sums to the workspace and raises a flag. The taker loads them through its ring as further
/// steps, while it still multiplies: the sums of one weight block are as large as a stage's activations. It clears the
/// flag again, and no 64-bit pattern but one counts as raised, so the workspace needs no clearing.
class Handover {
 public:
  __device__ Handover(const Operands& operands, const Plan& plan, const Ring& ring)
      : flags_(static_cast<std::uint64_t*>(operands.workspace)), plan_(plan), ring_(ring) {}

  /// For the multiplying warps of a giver.
  template <class Sum, int Blocks, int TokenTiles>
  __device__ void give(const Sum (&sums)[Blocks][TokenTiles][4], const Seat& seat) const {
    auto* quads = reinterpret_cast<uint4*>(sums_of(own(), seat.first_block) + lane_offset(seat, TokenTiles));
#pragma unroll
    for (int b = 0; b < Blocks; ++b) {
#pragma unroll
      for (int tile = 0; tile < TokenTiles; ++tile) {
        const auto bits = [&](int i) { return std::bit_cast<std::uint32_t>(sums[b][tile][i]); };
        quads[(b * kStripsPerBlock * TokenTiles + tile) * kWarpSize] = {bits(0), bits(1), bits(2), bits(3)};
      }
    }
    sm90::signal_threads(kGivenBarrier, giving_threads());
  }

  /// For a warp that has no other work, as raising the flag waits for all those stores.
  __device__ void announce() const {
    if (!plan_.schedule.gives(own())) return;
    sm90::sync_threads(kGivenBarrier, giving_threads());
    if (sm90::elect_one())
      asm volatile("st.release.gpu.global.u64 [%0],%1;" ::"l"(flag_of(own())), "l"(kRaised) : "memory");
  }

  /// For the loader of activations, after its last job. It has waited for the previous kernel, whose flags are then
  /// clear.
  __device__ void load(Turn turn) const {
    for_each_stage(plan_.schedule.last_of_run(own()), turn, [&](int giver, int block) {
      if (block == 0) lower_flag(giver);
      ring_.empty(turn.slot).wait(turn.parity ^ 1);
      ring_.full(turn.slot).arrive_expecting(ring_.activation_bytes);
      sm90::copy_bytes(ring_.activations(turn.slot), sums_of(giver, block), ring_.activation_bytes,
                       ring_.full(turn.slot));
    });
  }

  /// For the loader of weights, which has nothing for these stages.
  __device__ void pass_stages(Turn turn) const {
    for_each_stage(plan_.schedule.last_of_run(own()), turn, [&](int /*giver*/, int /*block*/) {
      ring_.empty(turn.slot).wait(turn.parity ^ 1);
      ring_.full(turn.slot).arrive();
    });
  }

  /// For the multiplying warps, after each job that they do not give away.
  template <class Sum, int Blocks, int TokenTiles>
  __device__ void add_to(Sum (&sums)[Blocks][TokenTiles][4], const Job& job, Turn& turn, const Seat& seat) const {
    for_each_stage(job, turn, [&](int /*giver*/, int block) {
      ring_.full(turn.slot).wait(turn.parity);
      const std::uint32_t quads = ring_.activations(turn.slot) + lane_offset(seat, TokenTiles);
#pragma unroll
      for (int b = 0; b < Blocks; ++b) {
        if (block == seat.first_block + b) add_quads(sums[b], quads);
      }
      ring_.empty(turn.slot).arrive();
    });
  }

 private:
  static constexpr int kGivenBarrier = 8;  ///< Past those of the warpgroups.
  static constexpr int kQuadBytes = sizeof(uint4);
  static constexpr std::uint64_t kRaised = 0x7fa5'c3e1'7f96'b4d2;  // as f16, bf16 or f32 it holds NaNs no kernel makes

  __device__ static int own() { return static_cast<int>(blockIdx.x); }

  __device__ static int lane_offset(const Seat& seat, int token_tiles) {
    return (seat.strip() * token_tiles * kWarpSize + seat.lane) * kQuadBytes;
  }

  template <class Sum, int TokenTiles>
  __device__ static void add_quads(Sum (&sums)[TokenTiles][4], std::uint32_t quads) {
#pragma unroll
    for (int tile = 0; tile < TokenTiles; ++tile) {
      const auto quad = load_shared<uint4>(quads + tile * kWarpSize * kQuadBytes);
      sums[tile][0] += std::bit_cast<Sum>(quad.x);
      sums[tile][1] += std::bit_cast<Sum>(quad.y);
      sums[tile][2] += std::bit_cast<Sum>(quad.z);
      sums[tile][3] += std::bit_cast<Sum>(quad.w);
    }
  }

  [[nodiscard]] __device__ int weight_blocks() const { return plan_.tiling.channels / kBlockChannels; }
  [[nodiscard]] __device__ int giving_threads() const {
    return plan_.row_groups.value() * sm90::kWarpgroupSize + kWarpSize;
  }
  [[nodiscard]] __device__ std::uint64_t* flag_of(int giver) const { return flags_ + giver * kHandoverFlags; }

  [[nodiscard]] __device__ std::uint8_t* sums_of(int giver, int block) const {
    auto* first = reinterpret_cast<std::uint8_t*>(flag_of(static_cast<int>(gridDim.x)));
    return first + (giver * weight_blocks() + block) * ring_.activation_bytes;
  }

  /// Waits until it is raised.
  __device__ void lower_flag(int giver) const {
    std::uint64_t flag = 0;
    while (flag != kRaised)
      asm volatile("ld.acquire.gpu.global.u64 %0,[%1];" : "=l"(flag) : "l"(flag_of(giver)) : "memory");
    sm90::publish_global_writes();
    *flag_of(giver) = 0;
  }

  /// Calls visit(giver, weight block) and takes a turn, for all that this segment is handed.
  template <class Visit>
  __device__ void for_each_stage(const Segment& segment, Turn& turn, const Visit& visit) const {
    if (plan_.tiling.kernel != Kernel::balanced || !plan_.schedule.finishes(segment)) [[likely]]
      return;
    plan_.schedule.for_each_giver(own(), segment, [&](int giver) {
#pragma unroll 1
      for (int block = 0; block < weight_blocks(); ++block, turn.advance(1, ring_.stages)) visit(giver, block);
    });
  }

  std::uint64_t* flags_;
  const Plan& plan_;
  const Ring& ring_;
};

}  // namespace nibblebench::pipeline::hopper
