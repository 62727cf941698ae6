#pragma once

#include "nibblebench/w4a16/marlin/layout.hpp"
#include "nibblebench/w4a16/tiled/gemm.cuh"

namespace nibblebench::w4a16::marlin {

/// Records are already in the order in which lanes read them, so they are copied as they are.
class Strip {
 public:
  Strip() = default;

  __device__ Strip(const tiled::Call& call, int channel, int step)
      : from_(call.weights + record_offset(channel / tiled::kStripChannels, step, call.groups) + lane_offset()),
        inside_(channel < call.n) {}

  __device__ void copy_step(std::uint32_t to) {
#pragma unroll
    for (int offset = 0; offset < tiled::kStripBytes; offset += kSliceBytes) {
      if (offset + lane_offset() < tiled::kStripBytes) {
        copy_async_16(to + offset + lane_offset(), from_ + offset, inside_ ? tiled::kChunkBytes : 0);
      }
    }
    from_ += tiled::kStripBytes;
  }

  __device__ static void load_parameters(const std::byte* strip, tiled::LaneWords& words) {
    load_words(strip + tiled::kStripCodeBytes + tiled::lane_index() / 4 * tiled::kChunkBytes, words);
  }

  __device__ static void load_codes(const std::byte* strip, int slice, tiled::LaneWords& words) {
    load_words(strip + slice * kSliceBytes + lane_offset(), words);
  }

 private:
  static constexpr int kSliceBytes = kWarpSize * tiled::kChunkBytes;

  __device__ static int lane_offset() { return tiled::lane_index() * tiled::kChunkBytes; }

  __device__ static void load_words(const std::byte* from, tiled::LaneWords& words) {
    const uint4 chunk = *reinterpret_cast<const uint4*>(from);
    words[0] = chunk.x, words[1] = chunk.y, words[2] = chunk.z, words[3] = chunk.w;
  }

  const std::byte* from_;
  bool inside_;
};

}  // namespace nibblebench::w4a16::marlin
