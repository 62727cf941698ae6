// Packs weights one cell at a time, so that the same code runs on either device.
#pragma once

#include <array>
#include <cstdint>

#include "nibblebench/linear/cuda/folding.hpp"
#include "nibblebench/linear/cuda/packing.hpp"
#include "nibblebench/linear/quantized.hpp"

namespace nibblebench::linear::cuda {

/// For dense quantized weights [n, k] in a layer of this type. `activations` are the call's.
Packing packing_of(const Format& weights, const Format& activations, DType dtype, std::int64_t n, std::int64_t k);

/// Packs one lane's share of a run for each cell of a grid of [channels / 2, runs · 4]. Past the edges of the weights,
/// codes and parameters are 0.
struct PackLane {
  QuantizedView weights;
  Packing packing;
  std::uint8_t* packed;

  NIBBLEBENCH_HOST_DEVICE void operator()(std::int64_t channel_pair, std::int64_t cell) const {
    const std::int64_t channel = 2 * channel_pair;
    const auto in_block = static_cast<int>(channel % pipeline::kBlockChannels);
    const auto t = static_cast<int>(cell % 4);
    const std::int64_t first_input = cell / 4 * kRunInputs;
    std::uint8_t* run = packed + (channel / pipeline::kBlockChannels * packing.runs() + cell / 4) * packing.run_bytes();

    std::array<std::uint32_t, 16> words{};
    for (int pair = 0; pair < kRunPairs; ++pair) {
      // In an int8 operand a lane has four neighbouring inputs of a slice; a row's two pairs interleave to give them.
      const bool bytes = packing.operand_type == DType::i8;
      const int half = pair / 2 % 2;
      const std::int64_t k =
          first_input + pair / kSlicePairs * kSliceInputs + (bytes ? 4 * t + half : 8 * half + 2 * t);
      const std::int64_t row = channel + pair % 2;
      put(words.data(), pair, (code(row, k) | code(row, k + (bytes ? 2 : 1)) << 16) ^ mirror(row, k));
    }
    std::uint8_t* strip = run + in_block / pipeline::kStripChannels * strip_bytes(packing.bits);
    const int lane = in_block % pipeline::kStripChannels * 2 + t;
    for (int word = 0; word < 2 * packing.bits; ++word) {
      const int offset = word_offset(vector_words(packing.decoder, packing.bits), lane, word);
      *reinterpret_cast<std::uint32_t*>(strip + offset) = words[word];
    }
    if (t < 2) pack_sets(run + code_bytes(packing.bits), channel + t, first_input);
  }

  [[nodiscard]] NIBBLEBENCH_HOST_DEVICE std::uint32_t code(std::int64_t channel, std::int64_t k) const {
    return channel < weights.codes.rows && k < weights.codes.cols ? weights.codes.row<std::uint8_t>(channel)[k] : 0;
  }

  /// What turns a pair's codes into their distances from the highest, where its group is folded so.
  [[nodiscard]] NIBBLEBENCH_HOST_DEVICE std::uint32_t mirror(std::int64_t channel, std::int64_t k) const {
    const bool mirrored = packing.folded && fold(group_at(channel, k / packing.group), packing.bits).mirrored;
    return mirrored ? both_halves((1U << packing.bits) - 1) : 0;
  }

  [[nodiscard]] NIBBLEBENCH_HOST_DEVICE Affine group_at(std::int64_t channel, std::int64_t group) const {
    const bool present = channel < weights.scales.rows && group < weights.scales.cols;
    return present ? affine_at(weights, channel, group) : Affine{.scale = 0};
  }

  NIBBLEBENCH_HOST_DEVICE void put(std::uint32_t* words, int pair, std::uint32_t codes) const {
    switch (packing.decoder) {
      case Decoder::int8:
        return ByteCodes::put(words, pair, codes);
      case Decoder::int8_as_is:
        return ByteCodes::put(words, pair, codes ^ both_halves(0x80));
      case Decoder::e4m3:
        return E4m3Codes::put(words, pair, codes);
      case Decoder::fp6:
        return Fp6Codes::put(words, pair, codes);
      case Decoder::stream:
      case Decoder::ragged:
        return StreamCodes::put(words, packing.bits, pair, codes);
      case Decoder::qqq:
        return SelectorCodes::put(words, pair, codes);
      case Decoder::int4_to_int8:
        return NarrowCodes<4>::put(words, pair, codes ^ both_halves(8));
      case Decoder::narrow:
        if (packing.bits == 1) return NarrowCodes<1>::put(words, pair, codes);
        if (packing.bits == 2) return NarrowCodes<2>::put(words, pair, codes);
        return packing.bits == 3 ? NarrowCodes<3>::put(words, pair, codes) : NarrowCodes<4>::put(words, pair, codes);
    }
  }

  NIBBLEBENCH_HOST_DEVICE void pack_sets(std::uint8_t* sets, std::int64_t channel, std::int64_t first_input) const {
    const bool ragged = packing.decoder == Decoder::ragged;
    const std::int64_t in_block = channel % pipeline::kBlockChannels;
    for (int set = 0; set < packing.sets; ++set, sets += set_bytes(packing.decoder)) {
      const std::int64_t group =
          ragged ? first_input / packing.group + set : (first_input + set * kRunInputs / packing.sets) / packing.group;
      const Affine affine = group_at(channel, group);
      if (packing.decoder == Decoder::qqq) {
        reinterpret_cast<std::uint16_t*>(sets)[in_block] = f16_from_float(affine.scale);
      } else {
        reinterpret_cast<std::uint32_t*>(sets)[in_block] = scale_and_offset(affine, channel);
      }
    }
    if (ragged && in_block < kPhaseBytes / 4) {
      reinterpret_cast<std::int32_t*>(sets)[in_block] = static_cast<std::int32_t>(first_input % packing.group);
    }
  }

  [[nodiscard]] NIBBLEBENCH_HOST_DEVICE std::uint32_t scale_and_offset(Affine affine, std::int64_t channel) const {
    const DType type = packing.operand_type;
    if (packing.folded) {
      // An odd channel's codes lie one code higher in their bytes.
      const FoldedGroup group = fold(affine, packing.bits);
      const float scale = channel % 2 == 0 ? group.scale : group.scale / static_cast<float>(1 << packing.bits);
      return half_bits(type, scale) | half_bits(type, group.shift) << 16;
    }
    const float offset = packing.has_shifts ? affine.shift : -affine.zero * centred_unit(type);
    return half_bits(type, affine.scale / centred_unit(type)) | half_bits(type, offset) << 16;
  }
};

/// Widens the scale of each channel, for a grid of one row. Channels past the edge get 0.
struct PackChannelScale {
  QuantizedView weights;
  float* scales;

  NIBBLEBENCH_HOST_DEVICE void operator()(std::int64_t /*row*/, std::int64_t channel) const {
    const ConstView from = weights.row_scales.empty() ? weights.scales : weights.row_scales;
    scales[channel] = channel < from.rows ? load(from, channel, 0) : 0;
  }
};

}  // namespace nibblebench::linear::cuda
