// A block-sparse tile as the tensor cores want it: [strip of 16 channels][slice of 16 inputs][lane], 16 bytes each.
#pragma once

#include <cstdint>

#include "nibblebench/linear/quantized.hpp"

namespace nibblebench::linear::cuda::sparse {

constexpr int kTileSlices = kBlockSide / 16;
constexpr int kTileBytes = kBlockSide * kBlockSide * 2;

NIBBLEBENCH_HOST_DEVICE constexpr int fragment_offset(int strip, int slice, int lane) {
  return ((strip * kTileSlices + slice) * 32 + lane) * 16;
}

/// Cell (row of Tiles::values, pair of its inputs). Operand rows g and g + 8 are a strip's channels 2g and 2g + 1.
struct PackTilePair {
  ConstView values;
  std::uint8_t* packed;

  NIBBLEBENCH_HOST_DEVICE void operator()(std::int64_t row, std::int64_t column) const {
    const auto channel = static_cast<int>(row % kBlockSide);
    const auto pair = static_cast<int>(column);
    std::uint8_t* fragment = packed + row / kBlockSide * kTileBytes +
                             fragment_offset(channel / 16, pair / 8, channel % 16 / 2 * 4 + pair % 4);
    reinterpret_cast<std::uint32_t*>(fragment)[pair % 8 / 4 * 2 + channel % 2] = values.row<std::uint32_t>(row)[pair];
  }
};

}  // namespace nibblebench::linear::cuda::sparse
