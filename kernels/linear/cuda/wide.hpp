// int8 or e4m3 weights times many tokens of the same type, on Hopper. Such a product reads twice the bytes per cycle
// that the shared main loop is built for, so it has a kernel with shorter steps, in which pairs of SMs share their
// weights.
#pragma once

#include <cstdint>

#include "nibblebench/core/target.hpp"
#include "nibblebench/core/tensor.hpp"
#include "nibblebench/linear/cuda/finishing.hpp"

namespace nibblebench::linear::cuda::wide {

constexpr int kTileChannels = 256;
constexpr int kPairTokens = 256;  ///< Half for each SM.
constexpr int kStepInputs = 128;
constexpr int kWeightBytes = kTileChannels * kStepInputs;

/// Packs 16 inputs for each cell of a grid of [padded channels, steps · 8], as shared memory is to hold them, in the
/// order [tile][step]. The rows of a tile are shuffled so that a lane's sums are eight neighbouring channels.
struct PackChunk {
  ConstView codes;
  std::int64_t steps;
  std::uint8_t* packed;
  std::uint8_t flipped_bits = 0x80;  ///< int8 codes are stored with an offset.

  NIBBLEBENCH_HOST_DEVICE void operator()(std::int64_t row, std::int64_t chunk) const {
    const std::int64_t channel = row / 32 * 32 + row % 8 / 2 * 8 + row / 8 % 4 * 2 + row % 2;
    std::uint8_t* to = packed + (row / kTileChannels * steps + chunk / 8) * kWeightBytes +
                       row % kTileChannels * kStepInputs + (chunk % 8 ^ row % 8) * 16;
    for (std::int64_t k = chunk * 16; k < chunk * 16 + 16; ++k) {
      *to++ = channel < codes.rows && k < codes.cols ? codes.row<std::uint8_t>(channel)[k] ^ flipped_bits : 0;
    }
  }
};

/// x has aligned rows, and the scales per channel are padded to whole tiles.
void launch_product(const DeviceInfo& info, ConstView x, const std::uint8_t* weights, const Finishing& finishing,
                    View y, Stream stream, DType operand_type = DType::i8);

}  // namespace nibblebench::linear::cuda::wide
