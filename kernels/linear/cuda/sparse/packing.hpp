// 2:4 weights as blocks of the shared main loop. A quarter of a step is one sparse multiply.
//
// A block is four strips, and for 4-bit weights then a scale for each channel. A strip is its lanes' kept values, in
// vectors of 16 bytes side by side, and then their places: four bits for each run of four inputs, a word for each
// quarter. Scales per channel follow the last block, in f32.
#pragma once

#include <cstdint>

#include "nibblebench/common/pipeline/operands.hpp"
#include "nibblebench/linear/quantized.hpp"

namespace nibblebench::linear::cuda::sparse {

enum class Kind : std::uint8_t {
  half,
  int4,
  int8,
  fp8_as_bf16,
  fp8,  ///< On Hopper's fp8 tensor cores.
};

NIBBLEBENCH_HOST_DEVICE constexpr bool multiplies_bytes(Kind kind) { return kind == Kind::int8 || kind == Kind::fp8; }

NIBBLEBENCH_HOST_DEVICE constexpr int value_bits(Kind kind) {
  if (kind == Kind::half) return 16;
  return kind == Kind::int4 ? 4 : 8;
}

/// The values in one of an operand's four registers.
NIBBLEBENCH_HOST_DEVICE constexpr int register_values(Kind kind) { return multiplies_bytes(kind) ? 4 : 2; }

NIBBLEBENCH_HOST_DEVICE constexpr int step_inputs(Kind kind) { return 64 * register_values(kind); }
NIBBLEBENCH_HOST_DEVICE constexpr int lane_vectors(Kind kind) { return register_values(kind) * value_bits(kind) / 8; }
NIBBLEBENCH_HOST_DEVICE constexpr int value_offset(int lane, int vector) { return (vector * 32 + lane) * 16; }

/// With 16-bit operands only two lanes of four supply places, so the other two read the same.
NIBBLEBENCH_HOST_DEVICE constexpr int places_offset(Kind kind, int lane) {
  return value_offset(multiplies_bytes(kind) ? lane : lane / 4 * 2 + lane % 2, lane_vectors(kind));
}

NIBBLEBENCH_HOST_DEVICE constexpr int strip_bytes(Kind kind) { return places_offset(kind, 31) + 16; }

NIBBLEBENCH_HOST_DEVICE constexpr int scale_offset(Kind kind, int channel) {
  return pipeline::kStripsPerBlock * strip_bytes(kind) + channel * 2;
}

constexpr pipeline::Blocks blocks_of(Kind kind, std::int64_t k, std::int64_t n) {
  return {static_cast<int>(ceil_div(n, pipeline::kBlockChannels)), static_cast<int>(ceil_div(k, step_inputs(kind))),
          scale_offset(kind, kind == Kind::int4 ? pipeline::kBlockChannels : 0)};
}

/// Where in a lane's values, in order, is element `element` of register `reg` of a quarter.
NIBBLEBENCH_HOST_DEVICE constexpr int value_index(Kind kind, int quarter, int reg, int element) {
  if (kind == Kind::int4) return quarter * 8 + reg + 4 * element;
  if (kind == Kind::fp8_as_bf16) return quarter * 8 + reg / 2 * 4 + reg % 2 + 2 * element;
  return (quarter * 4 + reg) * register_values(kind) + element;
}

/// Cell (strip, step · 32 + lane).
struct PackLane {
  QuantizedView weights;
  Kind kind;
  pipeline::Blocks blocks;
  std::uint8_t* packed;

  NIBBLEBENCH_HOST_DEVICE void operator()(std::int64_t strip, std::int64_t column) const {
    const auto step = static_cast<int>(column / 32);
    const auto lane = static_cast<int>(column % 32);
    const std::int64_t channel = strip * pipeline::kStripChannels + lane / 4 * 2;
    std::uint8_t* block = packed + blocks.offset(static_cast<int>(strip / pipeline::kStripsPerBlock), step);
    std::uint8_t* to = block + strip % pipeline::kStripsPerBlock * strip_bytes(kind);
    const int values = register_values(kind);

    std::uint32_t words[16] = {};
    for (int quarter = 0; quarter < pipeline::kQuarters; ++quarter) {
      const std::int64_t first_run = (std::int64_t{step} * pipeline::kQuarters + quarter) * 4 * values;
      for (int i = 0; i < 4 * values; ++i) {
        const int reg = i / values;
        const std::int64_t run = first_run + (reg / 2 * 4 + lane % 4) * values / 2 + i % values / 2;
        const int bit = value_index(kind, quarter, reg, i % values) * value_bits(kind);
        words[bit / 32] |= value(channel + reg % 2, run, i % 2) << (bit % 32);
      }
      if (multiplies_bytes(kind) || lane % 4 < 2) {
        reinterpret_cast<std::uint32_t*>(to + places_offset(kind, lane))[quarter] =
            places_word(channel, first_run, lane % 4);
      }
    }
    for (int word = 0; word < 4 * lane_vectors(kind); ++word) {
      reinterpret_cast<std::uint32_t*>(to + value_offset(lane, word / 4))[word % 4] = words[word];
    }
    if (kind == Kind::int4 && lane % 4 < 2) {
      const std::int64_t n = channel + lane % 4;
      *reinterpret_cast<std::uint16_t*>(block + scale_offset(kind, static_cast<int>(n % pipeline::kBlockChannels))) =
          n < weights.codes.rows ? weights.scales.row<std::uint16_t>(n)[step] : 0;
    }
  }

  /// Which of a run's four inputs is its first, or second, kept one.
  [[nodiscard]] NIBBLEBENCH_HOST_DEVICE int place(std::int64_t n, std::int64_t run, int which) const {
    unsigned kept = n < weights.kept.rows && run < weights.kept.cols ? weights.kept.row<std::uint8_t>(n)[run] : 3;
    if (which == 1) kept &= kept - 1;
    int input = 0;
    while (input < 3 && (kept >> input & 1) == 0) ++input;
    return input;
  }

  [[nodiscard]] NIBBLEBENCH_HOST_DEVICE std::uint32_t value(std::int64_t n, std::int64_t run, int which) const {
    const std::int64_t k = 4 * run + place(n, run, which);
    if (n >= weights.codes.rows || k >= weights.codes.cols) return 0;
    if (kind == Kind::half) return weights.codes.row<std::uint16_t>(n)[k];
    return weights.codes.row<std::uint8_t>(n)[k] ^ (kind == Kind::int8 ? 0x80U : 0U);
  }

  /// Lane t of four has eight runs: of one channel with 8-bit operands, and otherwise four of each.
  [[nodiscard]] NIBBLEBENCH_HOST_DEVICE std::uint32_t places_word(std::int64_t channel, std::int64_t first_run,
                                                                  int t) const {
    std::uint32_t word = 0;
    for (int i = 0; i < 8; ++i) {
      const std::int64_t n = channel + (multiplies_bytes(kind) ? t % 2 : i / 4);
      const std::int64_t run = first_run + (multiplies_bytes(kind) ? t / 2 * 8 + i : t * 4 + i % 4);
      word |= static_cast<std::uint32_t>(place(n, run, 0) | place(n, run, 1) << 2) << (4 * i);
    }
    return word;
  }
};

}  // namespace nibblebench::linear::cuda::sparse
