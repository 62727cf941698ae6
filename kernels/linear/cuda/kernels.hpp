// The shared main loop's instances for dense quantized weights.
#pragma once

#include <array>
#include <cstdint>

#include "nibblebench/common/pipeline/tiling.hpp"
#include "nibblebench/linear/cuda/finishing.hpp"
#include "nibblebench/linear/cuda/packing.hpp"

namespace nibblebench::linear::cuda {

struct Parameters {
  Finishing finishing;
  int bits = 0;
  int sets = 0;
  Divisor group;

  /// For each slice of a run, how far its set lies past the first, and its words in a stream. In bytes.
  std::array<std::uint32_t, kRunSlices> set_offsets{};
  std::array<std::uint32_t, kRunSlices> stream_offsets{};

  /// A byte permutation of a group's parameters and `fixed_offsets` that gives its negated zero and its shift.
  std::uint32_t offset_selector = 0;
  std::uint32_t fixed_offsets = 0;
};

struct Call {
  const DeviceInfo& info;
  const Packing& packing;
  pipeline::Operands operands;
  Parameters parameters;
  pipeline::Tiling tiling;
};

/// The warpgroups that a decoder's registers leave room for.
constexpr int most_groups(Decoder decoder, bool unrounded) {
  if (unrounded) return 2;
  return decoder == Decoder::narrow || decoder == Decoder::int4_to_int8 ? 6 : 4;
}

/// The decoders that gain from a tile of 256 tokens, which decodes each weight half as often.
constexpr bool has_widest(Decoder decoder) {
  return decoder == Decoder::int8 || decoder == Decoder::e4m3 || decoder == Decoder::fp6 || decoder == Decoder::narrow;
}

/// Hopper's, by the packing's operand type; each has a file of its own, so that they build side by side.
void launch_wgmma_f16(const Call& call, Stream stream);
void launch_wgmma_bf16(const Call& call, Stream stream);
void launch_wgmma_folded(const Call& call, Stream stream);
void launch_wgmma_int8(const Call& call, Stream stream);

void launch_mma(const Call& call, Stream stream);

}  // namespace nibblebench::linear::cuda
