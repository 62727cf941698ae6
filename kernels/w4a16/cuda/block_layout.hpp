// The packed layout on a GPU: the shared main loop's blocks of 64 channels by 128 inputs.
//
// A block is four strips of 16 channels, then their scales. A strip is 64 pieces of 16 bytes. A piece is one slice of
// 16 inputs for channels 2g and 2g + 1, as the four words that lanes 4g..4g + 3 decode into rows g and g + 8 of a
// tensor-core operand; a lane's sums are then neighbours in y.
// So ldmatrix hands a warp its operands with the inputs in their natural order, and a lane that instead loads a whole
// piece gets 16 neighbouring inputs, which match a wide load of x.
#pragma once

#include <cstdint>

#include "nibblebench/common/pipeline/operands.hpp"
#include "nibblebench/core/int4_weights.hpp"
#include "nibblebench/w4a16/cuda/prescale.hpp"
#include "nibblebench/w4a16/w4a16.hpp"

namespace nibblebench::w4a16::cuda {

using pipeline::Blocks;
using pipeline::kBlockChannels;
using pipeline::kStripChannels;
using pipeline::kStripsPerBlock;

constexpr int kStepInputs = pipeline::kStepBytes / 2;
constexpr int kSliceInputs = 16;
constexpr int kSlicesPerStep = kStepInputs / kSliceInputs;
constexpr int kPieceBytes = 16;
constexpr int kStripBytes = kStripChannels * kStepInputs / 2;
constexpr int kCodeBytes = kStripsPerBlock * kStripBytes;
constexpr int kScaleSetBytes = kBlockChannels * 4;  ///< A scale and an offset for each channel.

/// Where a piece lies in its strip. The XOR spreads the eight pieces of a slice over all shared-memory banks.
NIBBLEBENCH_HOST_DEVICE constexpr int piece_offset(int g, int slice) {
  return (slice / 4 * 32 + g * 4 + ((slice % 4) ^ (g / 2))) * kPieceBytes;
}

/// Where the scale and offset of a strip's channel 2g lie in a set; those of channel 2g + 1 follow.
NIBBLEBENCH_HOST_DEVICE constexpr int scale_offset(int strip, int g) { return (strip * 8 + g) * 8; }

/// The sets of scales in a block: 1, 2 or 4, each for an equal share of its inputs.
constexpr int scale_sets_of(const Layout& layout) {
  int sets = 1;
  if (group_count(layout.packed_k, layout.group) > 1) {
    while (layout.group % (kStepInputs / sets) != 0) sets *= 2;
  }
  return sets;
}

constexpr bool can_prescale(const Layout& layout) {
  return layout.zero_point != ZeroPoint::integer && scale_sets_of(layout) == 1;
}

constexpr Blocks blocks_of(const Layout& layout) {
  return {static_cast<int>(ceil_div(layout.n, kBlockChannels)),
          static_cast<int>(ceil_div(layout.packed_k, kStepInputs)),
          kCodeBytes + scale_sets_of(layout) * kScaleSetBytes};
}

/// Packs one piece for each cell of a grid of [channel blocks · 32 channel pairs, steps · 8 slices], with its scales
/// if it is the first piece of a set. Channels and groups past the edge get a scale and an offset of 0.
struct PackPiece {
  Int4View weights;
  Blocks blocks;
  int scale_sets;
  int prescale;
  std::uint8_t* packed;

  NIBBLEBENCH_HOST_DEVICE void operator()(std::int64_t pair, std::int64_t slice_along_k) const {
    const auto g = static_cast<int>(pair % 8);
    const auto strip = static_cast<int>(pair / 8 % kStripsPerBlock);
    const auto slice = static_cast<int>(slice_along_k % kSlicesPerStep);
    const std::int64_t channel = 2 * pair;
    const std::int64_t input = slice_along_k * kSliceInputs;
    std::uint8_t* block = packed + blocks.offset(static_cast<int>(channel / kBlockChannels),
                                                 static_cast<int>(slice_along_k / kSlicesPerStep));

    auto* words = reinterpret_cast<std::uint32_t*>(block + strip * kStripBytes + piece_offset(g, slice));
    for (int t = 0; t < 4; ++t) words[t] = fragment_word(channel, input + 2 * t);

    const int slices_per_set = kSlicesPerStep / scale_sets;
    if (slice % slices_per_set != 0) return;
    auto* scales = reinterpret_cast<std::uint32_t*>(block + kCodeBytes + slice / slices_per_set * kScaleSetBytes +
                                                    scale_offset(strip, g));
    scales[0] = scale_word(channel, input);
    scales[1] = scale_word(channel + 1, input);
  }

  [[nodiscard]] NIBBLEBENCH_HOST_DEVICE std::uint32_t fragment_word(std::int64_t channel, std::int64_t input) const {
    std::uint32_t word = 0;
    for (int nibble = 0; nibble < 8; ++nibble) {
      const std::int64_t n = channel + nibble % 2;
      const std::int64_t k = input + nibble / 2 % 2 * 8 + nibble / 4;
      if (n < weights.n() && k < weights.k) word |= static_cast<std::uint32_t>(code_at(weights, n, k)) << (4 * nibble);
    }
    const int turn = prescale < 0 ? 0 : first_nibble_bit(weights.dtype());
    return turn == 0 ? word : word << turn | word >> (32 - turn);
  }

  [[nodiscard]] NIBBLEBENCH_HOST_DEVICE std::uint32_t scale_word(std::int64_t channel, std::int64_t input) const {
    if (channel >= weights.n() || input >= weights.k) return 0;
    const std::int64_t group = group_at(weights, input);
    const float scale = load(weights.scales, channel, group);
    if (prescale < 0) return bits_of(scale) | bits_of(offset_at(weights, channel, group)) << 16;
    const int exponent = nibble_exponent(weights.dtype(), static_cast<int>(channel % 2));
    return bits_of(ldexpf(scale, exponent - prescale)) | bits_of(ldexpf(shift_at(weights, channel, group), -prescale))
                                                             << 16;
  }

  [[nodiscard]] NIBBLEBENCH_HOST_DEVICE std::uint32_t bits_of(float value) const {
    return weights.dtype() == DType::f16 ? f16_from_float(value) : bf16_from_float(value);
  }
};

}  // namespace nibblebench::w4a16::cuda
