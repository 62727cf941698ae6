// The shared GPU main loop, for any weight format: y = finish(x·wᵀ).
//
// Weights lie in blocks of 64 channels by one step along K, each contiguous so that one bulk copy fetches it, in the
// order [channel block][step]. A step is 256 bytes of each token's x, whatever its type. What a block holds is the
// format's own business: see format.cuh.
#pragma once

#include <cstddef>
#include <cstdint>

#include "nibblebench/core/tensor.hpp"

namespace nibblebench::pipeline {

constexpr int kBlockChannels = 64;
constexpr int kStripChannels = 16;  ///< One warp's share of a block.
constexpr int kStripsPerBlock = kBlockChannels / kStripChannels;
constexpr int kStepBytes = 256;
constexpr int kQuarters = 4;  ///< Of a step; formats decode one at a time.
constexpr int kQuarterBytes = kStepBytes / kQuarters;

struct Blocks {
  int channel_blocks = 0;
  int steps = 0;
  int block_bytes = 0;  ///< A multiple of 16.

  [[nodiscard]] NIBBLEBENCH_HOST_DEVICE constexpr std::int64_t offset(int channel_block, int step) const {
    return (std::int64_t{channel_block} * steps + step) * block_bytes;
  }

  [[nodiscard]] constexpr std::size_t bytes() const { return offset(channel_blocks, 0); }
};

/// A matrix of any type as 16-bit elements, which is how the kernels address x.
inline ConstView in_16_bit_units(ConstView x) {
  return {x.data, DType::i16, x.rows, x.cols * size_of(x.dtype) / 2, x.stride * size_of(x.dtype) / 2};
}

/// Whether every row starts and ends on a multiple of 16 bytes.
inline bool has_aligned_rows(ConstView view) {
  const auto aligned = [&](std::int64_t elements) { return elements * size_of(view.dtype) % 16 == 0; };
  return reinterpret_cast<std::uintptr_t>(view.data) % 16 == 0 && aligned(view.cols) &&
         (view.rows <= 1 || aligned(view.stride));
}

struct Operands {
  ConstView x;  ///< 16-bit elements, with aligned rows.
  const std::uint8_t* weights = nullptr;
  Blocks blocks;
  View y;                     ///< f16 or bf16, with at least one row.
  void* workspace = nullptr;  ///< workspace_bytes of it, aligned to 16.
};

}  // namespace nibblebench::pipeline
