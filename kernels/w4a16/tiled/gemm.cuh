// The tensor-core main loop of `awq` and `marlin`: a cp.async pipeline that feeds mma.sync.
//
// Weights are the instruction's 16-row operand and tokens its 8 columns, so 8 tokens waste nothing. Each warp decodes
// a strip of 32 channels for all the tile's tokens, so no weight is decoded twice and warps have nothing to add up.
// With g = lane / 4 and t = lane % 4, a lane has the strip's channels 4g..4g + 3, which it can store as one vector.
//
// A `Strip` is a weight format. It offers:
//   Strip(call, channel, step)          a warp's place in the weights; past N, its copies are zeros
//   copy_step(to)                       starts copying kStripBytes to shared memory, and moves on by one group
//   load_parameters(strip, words)       the (scale, offset) of each of the lane's channels
//   load_codes(strip, slice, words)     for each of those channels, a word whose nibbles i and i + 4 are the inputs
//                                       8i + 2t and 8i + 2t + 1 of a slice of 32
#pragma once

#include <climits>
#include <cstddef>
#include <cstdint>

#include "nibblebench/common/cuda/int4_decode.cuh"
#include "nibblebench/common/cuda/launch.cuh"
#include "nibblebench/w4a16/tiled/call.cuh"
#include "nibblebench/w4a16/tiled/row_copier.cuh"

namespace nibblebench::w4a16::tiled {

constexpr int kLaneChannels = 4;
constexpr int kSlices = 4;  ///< Of 32 inputs, in a step.
constexpr int kOctet = 8;   ///< The tokens of one instruction.

using LaneWords = std::uint32_t[kLaneChannels];

__device__ inline int lane_index() { return static_cast<int>(threadIdx.x % kWarpSize); }
__device__ inline int warp_index() { return static_cast<int>(threadIdx.x / kWarpSize); }

/// A stage holds one step: the tile's rows of x, and then a strip for each warp.
template <int Tokens>
__device__ int strip_offset() {
  return Tokens * kTokenBytes + warp_index() * kStripBytes;
}

/// Copies a block's steps into shared memory. It runs ahead of the multiplication, across the ends of segments too.
/// After the last it copies zeros, which keeps a branch out of the main loop.
template <class Strip, int Tokens, int Warps>
class Feeder {
 public:
  __device__ Feeder(const Schedule& schedule, const Call& call, const Walk& walk) : walk_(walk) {
    start_segment(schedule, call);
  }

  __device__ void copy_weights(std::uint32_t stage) { strip_.copy_step(stage + strip_offset<Tokens>()); }

  __device__ void copy_x_and_commit(std::uint32_t stage) {
    x_.copy_step(stage);
    commit_copies();
  }

  __device__ void advance(const Schedule& schedule, const Call& call) {
    if (--steps_left_ == 0) start_segment(schedule, call);
  }

 private:
  __device__ void start_segment(const Schedule& schedule, const Call& call) {
    const Segment segment = walk_.next(schedule);
    const bool ended = segment.steps == 0;
    const int token = schedule.first_token(segment.tile);
    const int channel = schedule.first_channel(segment.tile) + warp_index() * kStripChannels;
    x_ = {call.x + token * call.x_stride + segment.first_step * kGroup, call.x_stride * 2, ended ? 0 : call.m - token};
    strip_ = {call, ended ? call.n : channel, segment.first_step};
    steps_left_ = ended ? INT_MAX : segment.steps;
  }

  Walk walk_;
  RowCopier<Tokens, Warps * kWarpSize> x_;
  Strip strip_;
  int steps_left_;
};

/// A warp's f32 sums of one segment.
template <class Strip, int Tokens>
class StripSums {
 public:
  /// `feed` starts the next copies. It runs once the tensor cores have work, which hides its address arithmetic.
  template <class Feed>
  __device__ void add_step(const std::byte* stage, bool integer_zero, Feed feed) {
    const std::byte* strip = stage + strip_offset<Tokens>();
    LaneWords parameters;
    Strip::load_parameters(strip, parameters);
    LaneWords codes;
    Strip::load_codes(strip, 0, codes);
    Groups groups;
#pragma unroll
    for (int c = 0; c < kLaneChannels; ++c) groups[c] = {parameters[c], integer_zero};
#pragma unroll
    for (int slice = 0; slice < kSlices; ++slice) {
      Fragments weights[2];
      decode<0>(groups, codes, weights[0]);
      decode<1>(groups, codes, weights[1]);
      if (slice + 1 < kSlices) Strip::load_codes(strip, slice + 1, codes);
      multiply(weights, shared_address(stage) + chunk_offset(lane_index() % 8, slice * 4 + lane_index() / 8));
      if (slice == 0) feed();
    }
  }

  template <int Channels>
  __device__ void store(const Schedule& schedule, const Call& call, const Segment& segment) const {
    const int row = lane_index() % 4 * 2;
    const int column = warp_index() * kStripChannels + lane_index() / 4 * kLaneChannels;
    const int token = schedule.first_token(segment.tile) + row;
    const int channel = schedule.first_channel(segment.tile) + column;
    if (channel >= call.n) return;
    if (segment.slot == Segment::kWholeTile) {
      const float4 biases = call.four_biases(channel);
      for_each_row(call.m - token,
                   [&](int below, float4 sums) { call.store_four(token + below, channel, sums, biases); });
    } else {
      float* first = call.slots + schedule.slot_offset(segment.slot) + (row * Channels + column);
      for_each_row(call.m - token,
                   [&](int below, float4 sums) { *reinterpret_cast<float4*>(first + below * Channels) = sums; });
    }
  }

 private:
  static constexpr int kOctets = Tokens / kOctet;

  using Groups = Int4Group<__half>[kLaneChannels];
  using Fragments = std::uint32_t[2][4];  ///< 16 inputs of the strip: rows g and g + 8 of [f] are channels 4g + 2f, +1.

  template <int Half>
  __device__ static void decode(const Groups& groups, const LaneWords& codes, Fragments& fragments) {
#pragma unroll
    for (int c = 0; c < kLaneChannels; ++c) {
      fragments[c / 2][c % 2] = groups[c].template decode_pair<2 * Half>(codes[c]);
      fragments[c / 2][c % 2 + 2] = groups[c].template decode_pair<2 * Half + 1>(codes[c]);
    }
  }

  /// Octets go two at a time, which puts four instructions between those that wait for the same sums.
  __device__ void multiply(const Fragments (&weights)[2], std::uint32_t x_address) {
    constexpr int kBatch = kOctets % 2 == 0 ? 2 : 1;
#pragma unroll
    for (int first = 0; first < kOctets; first += kBatch) {
      std::uint32_t x[kBatch][4];
#pragma unroll
      for (int i = 0; i < kBatch; ++i) load_matrices(x[i], x_address + (first + i) * kOctet * kTokenBytes);
#pragma unroll
      for (int half = 0; half < 2; ++half) {
#pragma unroll
        for (int i = 0; i < kBatch; ++i) {
          mma_16x8x16<__half>(sums_[first + i][0], weights[half][0], x[i][2 * half], x[i][2 * half + 1]);
          mma_16x8x16<__half>(sums_[first + i][1], weights[half][1], x[i][2 * half], x[i][2 * half + 1]);
        }
      }
    }
  }

  /// Calls visit(row, the sums of the lane's four channels) for each of its tokens, counting rows from its first.
  template <class Visit>
  __device__ void for_each_row(int rows, Visit visit) const {
#pragma unroll
    for (int octet = 0; octet < kOctets; ++octet) {
#pragma unroll
      for (int i = 0; i < 2; ++i) {
        const int row = octet * kOctet + i;
        const auto& sums = sums_[octet];
        if (row < rows) visit(row, float4{sums[0][i], sums[0][i + 2], sums[1][i], sums[1][i + 2]});
      }
    }
  }

  float sums_[kOctets][2][4] = {};
};

template <class Strip, int Tokens, int Warps, int Stages, int Resident>
__global__ void __launch_bounds__(Warps* kWarpSize, Resident) gemm_kernel(const Schedule schedule, const Call call) {
  extern __shared__ __align__(128) std::byte stages[];
  constexpr int kChannels = Warps * kStripChannels;
  constexpr int kStageBytes = Tile{Tokens, kChannels}.stage_bytes();
  constexpr int kLastStage = (Stages - 1) * kStageBytes;
  const std::uint32_t ring = shared_address(stages);

  release_next_kernel();
  Walk walk(schedule, static_cast<int>(blockIdx.x));
  Feeder<Strip, Tokens, Warps> feeder(schedule, call, walk);
#pragma unroll 1
  for (int stage = 0; stage < kLastStage; stage += kStageBytes) {
    feeder.copy_weights(ring + stage);
    if (stage == 0) await_previous_kernel();
    feeder.copy_x_and_commit(ring + stage);
    feeder.advance(schedule, call);
  }

  int stage = 0;
  int free_stage = kLastStage;
  for (Segment segment = walk.next(schedule); segment.steps > 0; segment = walk.next(schedule)) {
    StripSums<Strip, Tokens> sums;
#pragma unroll 1
    for (int step = 0; step < segment.steps; ++step) {
      await_copies<Stages - 2>();
      __syncthreads();  // every thread's copies to `stage` have landed, and every warp has left `free_stage`
      sums.add_step(stages + stage, call.integer_zero, [&] {
        feeder.copy_weights(ring + free_stage);
        feeder.copy_x_and_commit(ring + free_stage);
      });
      feeder.advance(schedule, call);
      free_stage = stage;
      stage = stage == kLastStage ? 0 : stage + kStageBytes;
    }
    sums.template store<kChannels>(schedule, call, segment);
  }
  await_copies<0>();
}

/// Enqueues the one of `Pipelines` that has the schedule's tile, and then the adding of its slots.
template <class Strip, const auto& Pipelines, std::size_t Index = 0>
void launch_gemm(const DeviceInfo& info, const Schedule& schedule, const Call& call, Stream stream) {
  constexpr Pipeline kPipeline = Pipelines[Index];
  if constexpr (Index + 1 < Pipelines.size()) {
    if (schedule.tile != kPipeline.tile) return launch_gemm<Strip, Pipelines, Index + 1>(info, schedule, call, stream);
  }
  launch(gemm_kernel<Strip, kPipeline.tile.tokens, kPipeline.tile.strips(), kPipeline.stages, kPipeline.resident>,
         {dim3(schedule.blocks), kPipeline.threads(), static_cast<std::size_t>(kPipeline.shared_bytes())}, stream,
         schedule, call);
  add_slots(info, schedule, call, stream);
}

}  // namespace nibblebench::w4a16::tiled
