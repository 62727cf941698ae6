// Dense quantized weights as blocks of the shared main loop.
//
// A block is one run of 128 inputs, or two where activations have 8 bits. A run is four strips of codes and then its
// sets of group parameters, each for all 64 channels. Scales per channel follow the last block, in f32.
#pragma once

#include <cstdint>

#include "nibblebench/common/pipeline/operands.hpp"
#include "nibblebench/linear/cuda/codes.hpp"

namespace nibblebench::linear::cuda {

/// Which decoder reads the weights.
enum class Decoder : std::uint8_t {
  // To 16 bits, with a scale per channel.
  int8,
  e4m3,
  fp6,
  // To 16 bits, in groups.
  narrow,  ///< Up to 4 bits, in groups of whole quarters.
  stream,  ///< Any width, in groups of whole slices.
  ragged,  ///< Any width and any group: each weight looks up its own.
  // To int8, with a scale per channel.
  int8_as_is,
  int4_to_int8,
  qqq,
};

constexpr int kLanes = 32;
constexpr int kPhaseBytes = 16;

/// Folded weights are 2 to this times too small, so that scales up to 8 stay finite when they multiply subnormals.
constexpr int kFoldedGainExponent = 8;

/// What a code's step is worth once it is centred. A bf16 has no room for an anchor above 8 bits, so its codes are read
/// as subnormals, which one multiply cannot bring all the way up to 1.
NIBBLEBENCH_HOST_DEVICE constexpr float centred_unit(DType operand_type) {
  return operand_type == DType::bf16 ? 0x1p-6F : 1;
}

NIBBLEBENCH_HOST_DEVICE constexpr std::uint32_t half_bits(DType dtype, float value) {
  return dtype == DType::f16 ? f16_from_float(value) : bf16_from_float(value);
}

NIBBLEBENCH_HOST_DEVICE constexpr int strip_bytes(int bits) { return pipeline::kStripChannels * kRunInputs * bits / 8; }
NIBBLEBENCH_HOST_DEVICE constexpr int code_bytes(int bits) { return pipeline::kStripsPerBlock * strip_bytes(bits); }

/// A channel has a scale and an offset in each set, or for QQQ a scale alone.
NIBBLEBENCH_HOST_DEVICE constexpr int set_bytes(Decoder decoder) {
  return pipeline::kBlockChannels * (decoder == Decoder::qqq ? 2 : 4);
}

/// How many of its words a lane loads at once.
NIBBLEBENCH_HOST_DEVICE constexpr int vector_words(Decoder decoder, int bits) {
  return decoder == Decoder::stream || decoder == Decoder::ragged || bits % 2 == 1 ? 2 : 4;
}

/// The lanes' vectors lie side by side, so that a warp's load has no bank conflicts.
NIBBLEBENCH_HOST_DEVICE constexpr int word_offset(int vector_words, int lane, int word) {
  return ((word / vector_words * kLanes + lane) * vector_words + word % vector_words) * 4;
}

struct Packing {
  Decoder decoder = Decoder::int8;
  DType operand_type = DType::bf16;  ///< What weights are decoded to: f16, bf16 or i8.
  int bits = 8;
  int group = 0;
  int sets = 0;             ///< In a run. A ragged run's are its groups, and its first input's place in them follows.
  bool has_shifts = false;  ///< Offsets are shifts, not zeros.
  bool unrounded = false;   ///< Each weight is decoded to two bf16, whose sum is exact.
  bool folded = false;      ///< See folding.hpp.
  pipeline::Blocks blocks;

  [[nodiscard]] NIBBLEBENCH_HOST_DEVICE constexpr int block_runs() const { return operand_type == DType::i8 ? 2 : 1; }
  [[nodiscard]] NIBBLEBENCH_HOST_DEVICE constexpr int runs() const { return blocks.steps * block_runs(); }
  [[nodiscard]] constexpr bool has_channel_scales() const { return sets == 0 || decoder == Decoder::qqq; }
  [[nodiscard]] constexpr std::int64_t channels() const {
    return std::int64_t{blocks.channel_blocks} * pipeline::kBlockChannels;
  }

  [[nodiscard]] NIBBLEBENCH_HOST_DEVICE constexpr int run_bytes() const {
    return code_bytes(bits) + sets * set_bytes(decoder) + (decoder == Decoder::ragged ? kPhaseBytes : 0);
  }

  [[nodiscard]] constexpr std::size_t bytes() const {
    return blocks.bytes() + (has_channel_scales() ? channels() * sizeof(float) : 0);
  }
};

}  // namespace nibblebench::linear::cuda
