// The index arithmetic of the AWQ V2 layout, and the per-element steps of packing and unpacking it.
//
// A row of `qweight` interleaves four channels, 64 inputs at a time. Each run of 16 bytes is 32 inputs of one channel,
// ordered so that nibbles i and i + 4 of 32-bit word j are inputs 8i + 2j and 8i + 2j + 1.
#pragma once

#include <cstddef>
#include <cstdint>

#include "nibblebench/core/int4_weights.hpp"

namespace nibblebench::w4a16::awq {

constexpr int kRowChannels = 4;
constexpr int kInterleavedInputs = 64;
constexpr int kRunInputs = 32;
constexpr int kRunBytes = kRunInputs / 2;

/// Which run of its row holds a channel's inputs from 32·slice on.
template <class Int>
NIBBLEBENCH_HOST_DEVICE constexpr Int run_of(Int channel, Int slice) {
  return slice / 2 * 8 + channel % kRowChannels * 2 + slice % 2;
}

/// Which nibble of its row holds a code.
NIBBLEBENCH_HOST_DEVICE constexpr std::int64_t nibble_of(std::int64_t n, std::int64_t k) {
  return run_of(n, k / kRunInputs) * kRunInputs + k % 8 * 4 + k % kRunInputs / 8;
}

/// The variant keeps qweight, scales and offsets one after another. These are their places in bytes.
struct Sections {
  std::int64_t scales;
  std::int64_t offsets;
  std::int64_t end;
};

NIBBLEBENCH_HOST_DEVICE constexpr Sections sections_of(std::int64_t k, std::int64_t n, std::int64_t groups) {
  const std::int64_t code_bytes = n * (k / 2);
  const std::int64_t scale_bytes = groups * n * 2;
  return {code_bytes, code_bytes + scale_bytes, code_bytes + 2 * scale_bytes};
}

/// Cell (channel, 8·slice + input): the four codes, 8 inputs apart, that share a 16-bit word.
struct PackCodes {
  Int4View weights;
  View qweight;

  NIBBLEBENCH_HOST_DEVICE void operator()(std::int64_t n, std::int64_t index) const {
    const std::int64_t k = index / 8 * kRunInputs + index % 8;
    int word = 0;
    for (std::int64_t nibble = 0; nibble < 4; ++nibble) word |= code_at(weights, n, k + 8 * nibble) << (4 * nibble);
    qweight.row<std::uint16_t>(n / kRowChannels)[nibble_of(n, k) / 4] = static_cast<std::uint16_t>(word);
  }
};

/// Cell (group, channel). Groups past the last are padding.
struct PackGroup {
  Int4View weights;
  View scales;
  View offsets;
  bool fold_zeros;  ///< An integer zero z becomes the shift −z·s, as in files; else it is kept, and stays exact.

  NIBBLEBENCH_HOST_DEVICE void operator()(std::int64_t group, std::int64_t n) const {
    const bool padding = group >= weights.scales.cols;
    const float scale = padding ? 0 : load(weights.scales, n, group);
    const float offset = padding ? 0 : offset_at(weights, n, group);
    const bool folds = fold_zeros && weights.zero_point != ZeroPoint::shift && !padding;
    store(scales, group, n, scale);
    store(offsets, group, n, folds ? -offset * scale : offset);
  }
};

/// Cell (channel, pair of inputs): their codes, and the scale and shift of a group that starts there.
struct UnpackPair {
  ConstView qweight;
  ConstView packed_scales;
  ConstView scaled_zeros;
  std::int64_t group_size;
  View codes;
  View scales;
  View shifts;

  NIBBLEBENCH_HOST_DEVICE void operator()(std::int64_t n, std::int64_t pair) const {
    const std::int64_t k = 2 * pair;
    codes.row<std::uint8_t>(n)[pair] = static_cast<std::uint8_t>(code(n, k) | code(n, k + 1) << 4);
    if (k % group_size != 0) return;
    store(scales, n, k / group_size, load(packed_scales, k / group_size, n));
    store(shifts, n, k / group_size, load(scaled_zeros, k / group_size, n));
  }

  [[nodiscard]] NIBBLEBENCH_HOST_DEVICE int code(std::int64_t n, std::int64_t k) const {
    const std::int64_t nibble = nibble_of(n, k);
    return (qweight.row<std::uint16_t>(n / kRowChannels)[nibble / 4] >> (nibble % 4 * 4)) & 15;
  }
};

}  // namespace nibblebench::w4a16::awq
