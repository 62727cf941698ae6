#pragma once

#include <cstdint>

#include "nibblebench/common/cuda/int4_decode.cuh"
#include "nibblebench/w4a16/cuda/kernels.hpp"

namespace nibblebench::w4a16::cuda {

/// Decodes a lane's words for its two channels, within one group.
template <class T>
class ChannelPair {
 public:
  ChannelPair() = default;
  __device__ ChannelPair(uint2 scales, bool integer_zero)
      : first_(scales.x, integer_zero), second_(scales.y, integer_zero) {}

  __device__ void decode(std::uint32_t word, std::uint32_t (&a)[4]) const { decode_fragment(word, first_, second_, a); }

 private:
  Int4Group<T> first_;
  Int4Group<T> second_;
};

/// What a kernel is compiled for. With small groups a block has several sets of scales.
template <class T, bool SmallGroups>
struct Format {
  using Element = T;
  using Decoder = ChannelPair<T>;
  static constexpr bool kSmallGroups = SmallGroups;
  static constexpr int kBatch = 4;
  static constexpr int kRelease = 0;
  static constexpr int kPending = 1;
};

/// Calls visit(Format) for the operands' format.
template <class Visit>
void with_format(const Operands& operands, const Visit& visit) {
  const bool small_groups = operands.blocks.scale_sets > 1;
  if (operands.x.dtype == DType::f16) {
    small_groups ? visit(Format<__half, true>()) : visit(Format<__half, false>());
  } else {
    small_groups ? visit(Format<__nv_bfloat16, true>()) : visit(Format<__nv_bfloat16, false>());
  }
}

/// Where in a block the scales of a strip's lane lie, for one slice.
__device__ inline int slice_scales_offset(const Blocks& blocks, int strip, int lane, int slice) {
  return kCodeBytes + slice * blocks.scale_sets / kSlicesPerStep * kScaleSetBytes + scale_offset(strip, lane / 4);
}

}  // namespace nibblebench::w4a16::cuda
