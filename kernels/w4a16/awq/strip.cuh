#pragma once

#include "nibblebench/w4a16/awq/layout.hpp"
#include "nibblebench/w4a16/tiled/gemm.cuh"

namespace nibblebench::w4a16::awq {

__device__ inline Sections sections_of(const tiled::Call& call) {
  return sections_of(std::int64_t{call.groups} * tiled::kGroup, call.n, call.groups);
}

__device__ inline std::int64_t row_bytes(const tiled::Call& call) {
  return std::int64_t{call.groups} * tiled::kRowBytes;
}

/// Eight rows of qweight, then 32 scales and 32 offsets. A row has the four channels of one lane, and ldmatrix hands
/// that lane its word of each one's run.
class Strip {
 public:
  Strip() = default;

  __device__ Strip(const tiled::Call& call, int channel, int step)
      : codes_(call.weights + channel / kRowChannels * row_bytes(call) + std::int64_t{step} * tiled::kRowBytes,
               row_bytes(call), (call.n - channel) / kRowChannels),
        group_stride_(call.n) {
    const Sections sections = sections_of(call);
    const int lane = tiled::lane_index();
    const int first = channel + lane % kScaleChunks * kChunkScales;
    const std::byte* section = call.weights + (lane < kScaleChunks ? sections.scales : sections.offsets);
    parameters_ = reinterpret_cast<const __half*>(section) + std::int64_t{step} * call.n + first;
    inside_ = first < call.n;
  }

  __device__ void copy_step(std::uint32_t to) {
    codes_.copy_step(to);
    const int lane = tiled::lane_index();
    if (lane < 2 * kScaleChunks) {
      copy_async_16(to + tiled::kStripCodeBytes + lane * tiled::kChunkBytes, parameters_,
                    inside_ ? tiled::kChunkBytes : 0);
    }
    parameters_ += group_stride_;
  }

  __device__ static void load_parameters(const std::byte* strip, tiled::LaneWords& words) {
    const auto* by_row = reinterpret_cast<const uint2*>(strip + tiled::kStripCodeBytes) + tiled::lane_index() / 4;
    const uint2 scales = by_row[0];
    const uint2 offsets = by_row[kRows];
    constexpr int kLowHalves = 0x5410;
    constexpr int kHighHalves = 0x7632;
    words[0] = __byte_perm(scales.x, offsets.x, kLowHalves);
    words[1] = __byte_perm(scales.x, offsets.x, kHighHalves);
    words[2] = __byte_perm(scales.y, offsets.y, kLowHalves);
    words[3] = __byte_perm(scales.y, offsets.y, kHighHalves);
  }

  __device__ static void load_codes(const std::byte* strip, int slice, tiled::LaneWords& words) {
    const int lane = tiled::lane_index();
    load_matrices(words, shared_address(strip) + tiled::chunk_offset(lane % kRows, run_of(lane / kRows, slice)));
  }

 private:
  static constexpr int kRows = tiled::kStripChannels / kRowChannels;
  static constexpr int kChunkScales = tiled::kChunkBytes / 2;
  static constexpr int kScaleChunks = tiled::kStripChannels / kChunkScales;

  tiled::RowCopier<kRows, kWarpSize> codes_;
  const __half* parameters_;
  int group_stride_;
  bool inside_;
};

}  // namespace nibblebench::w4a16::awq
