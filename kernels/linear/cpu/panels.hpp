// The CPU's packed weights, for every quantized or 2:4 format.
//
// A panel is a run of lines, and a line has one byte for each of the panel's channels. Down the lines, each channel
// has a stream of fields, lowest bit first. A group is a header and then its steps. The header has the scale and the
// zero or the shift, unless the format has only a scale for each row: those follow the panels, as f32. A step has the
// codes of eight inputs; with 2:4 it has the four that are kept, and then the two masks.
#pragma once

#include <cstdint>

#include "nibblebench/common/cpu/panel_gemm.hpp"
#include "nibblebench/linear/quantized.hpp"

namespace nibblebench::linear::cpu {

struct PanelLayout {
  Format format;
  DType dtype;
  bool sparse;
  int bits;                   ///< Of a code.
  bool has_headers;           ///< Else integer codes are stored signed.
  bool has_row_scales;        ///< They apply to the sums.
  std::int64_t group;         ///< Inputs.
  std::int64_t padded_group;  ///< To whole steps. x must have the same gaps.
  int header_lines;
  std::int64_t group_lines;
  std::int64_t panel_bytes;
  std::int64_t panels;

  explicit PanelLayout(const QuantizedView& weights);

  [[nodiscard]] std::int64_t row_scales_offset() const { return panels * panel_bytes; }
};

constexpr int step_lines(int bits, bool sparse) { return sparse ? bits / 2 + 1 : bits; }

/// Float codes are decoded by moving their bits into an f16, whose larger bias leaves them this much too small.
constexpr float decoding_gain(Code code) {
  if (code == Code::e4m3) return 0x1p8F;
  return code == Code::e3m2 ? 0x1p12F : 1;
}

Tensor pack(const PanelLayout& layout, const QuantizedView& weights, int threads);

void multiply(const PanelLayout& layout, ConstView packed, const simd::Task& task);

}  // namespace nibblebench::linear::cpu
