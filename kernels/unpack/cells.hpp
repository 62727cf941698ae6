// The untimed steps, byte by byte, on either device. They share no code with the kernel.
#pragma once

#include <cstdint>

#include "nibblebench/common/spans.hpp"

namespace nibblebench::unpack {

struct PackByte {
  ConstView values;
  View packed;
  int bits;

  NIBBLEBENCH_HOST_DEVICE void operator()(std::int64_t row, std::int64_t col) const {
    unsigned byte = 0;
    for (std::int64_t source = row, shift = 0; source < values.rows; source += packed.rows, shift += bits) {
      byte |= (values.row<std::uint8_t>(source)[col] % (1U << bits)) << shift;
    }
    packed.row<std::uint8_t>(row)[col] = static_cast<std::uint8_t>(byte);
  }
};

struct Mismatch {
  std::int64_t row = -1;  ///< Negative when there is none.
  std::int64_t col = 0;
  int got = 0;
  int wanted = 0;
};

/// Over spans of the unpacked values.
struct FindMismatch {
  using Summary = Mismatch;
  static constexpr std::int64_t kWidth = 2048;

  ConstView packed;
  ConstView values;
  int bits;

  NIBBLEBENCH_HOST_DEVICE Mismatch operator()(Span span) const {
    const std::uint8_t* source = packed.row<std::uint8_t>(span.row % packed.rows);
    const std::uint8_t* got = values.row<std::uint8_t>(span.row);
    const auto shift = static_cast<int>(span.row / packed.rows) * bits;
    const auto wanted = [&](std::int64_t col) { return (source[col] >> shift) & ((1 << bits) - 1); };
    // The first loop has no exit, so that it can be vectorized.
    int differences = 0;
    for (std::int64_t col = span.begin; col < span.end; ++col) differences |= got[col] ^ wanted(col);
    if (differences == 0) return {};
    std::int64_t col = span.begin;
    while (got[col] == wanted(col)) ++col;
    return {span.row, col, got[col], wanted(col)};
  }
};

}  // namespace nibblebench::unpack
