#include <algorithm>
#include <bit>
#include <cstring>

#include "nibblebench/linear/cpu/panels.hpp"

namespace nibblebench::linear::cpu {
namespace {

using simd::kPanel;
using simd::kStep;

/// Appends fields to one channel's stream.
class FieldWriter {
 public:
  explicit FieldWriter(std::uint8_t* lane) : lane_(lane) {}

  void put(std::uint32_t field, int bits) {
    pending_ |= std::uint64_t{field} << count_;
    for (count_ += bits; count_ >= 8; count_ -= 8, pending_ >>= 8, lane_ += kPanel) {
      *lane_ = static_cast<std::uint8_t>(pending_);
    }
  }

 private:
  std::uint8_t* lane_;
  std::uint64_t pending_ = 0;
  int count_ = 0;
};

int bits_in(DType dtype) { return 8 * static_cast<int>(size_of(dtype)); }

std::uint32_t bits_at(ConstView view, std::int64_t row, std::int64_t col) {
  if (view.dtype == DType::u8) return view.row<std::uint8_t>(row)[col];
  return view.dtype == DType::f32 ? view.row<std::uint32_t>(row)[col] : view.row<std::uint16_t>(row)[col];
}

/// The step that starts at `first`, in a group that ends at `end`.
void put_step(const PanelLayout& layout, const QuantizedView& weights, std::int64_t row, std::int64_t first,
              std::int64_t end, FieldWriter& writer) {
  const auto mask_of = [&](std::int64_t k) { return k < end ? bits_at(weights.kept, row, k / 4) : 0b0011; };
  const std::uint32_t kept = layout.sparse ? mask_of(first) | mask_of(first + 4) << 4 : 0xff;
  const std::uint32_t sign = layout.format.code == Code::integer && !layout.has_headers ? 0x80 : 0;
  for (int i = 0; i < kStep; ++i) {
    if ((kept >> i & 1) != 0)
      writer.put(first + i < end ? bits_at(weights.codes, row, first + i) ^ sign : 0, layout.bits);
  }
  if (layout.sparse) writer.put(kept, kStep);
}

void pack_row(const PanelLayout& layout, const QuantizedView& weights, std::int64_t row, View packed) {
  FieldWriter writer(packed.row<std::uint8_t>() + row / kPanel * layout.panel_bytes + row % kPanel);
  for (std::int64_t first = 0; first < weights.codes.cols; first += layout.group) {
    for (const ConstView& part : {weights.scales, weights.zeros, weights.shifts}) {
      if (layout.has_headers && !part.empty())
        writer.put(bits_at(part, row, first / layout.group), bits_in(part.dtype));
    }
    const std::int64_t end = first + layout.group;
    for (std::int64_t k = first; k < end; k += kStep) put_step(layout, weights, row, k, end, writer);
  }
  if (!layout.has_row_scales) return;
  const float scale = load(layout.has_headers ? weights.row_scales : weights.scales, row, 0);
  packed.slice_cols(layout.row_scales_offset(), 0).row<float>()[row] = scale * decoding_gain(layout.format.code);
}

int header_lines_of(const QuantizedView& weights) {
  const int value = bits_in(weights.dtype) / 8;
  return value + (weights.zeros.empty() ? 0 : 1) + (weights.shifts.empty() ? 0 : value);
}

}  // namespace

PanelLayout::PanelLayout(const QuantizedView& weights)
    : format(weights.format),
      dtype(weights.dtype),
      sparse(!weights.kept.empty()),
      bits(format.quantized() ? format.bits : bits_in(dtype)),
      has_headers(format.code == Code::integer && (format.group > 0 || bits < 8)),
      has_row_scales(format.rule == Rule::qqq || (format.quantized() && !has_headers)),
      group(format.group_length(weights.codes.cols)),
      padded_group(round_up(group, kStep)),
      header_lines(has_headers ? header_lines_of(weights) : 0),
      group_lines(header_lines + padded_group / kStep * step_lines(bits, sparse)),
      panel_bytes(weights.codes.cols / group * group_lines * kPanel),
      panels(simd::panel_count(weights.codes.rows)) {}

Tensor pack(const PanelLayout& layout, const QuantizedView& weights, int threads) {
  const std::int64_t scale_bytes = layout.has_row_scales ? layout.panels * kPanel * size_of(DType::f32) : 0;
  Tensor packed = host_tensor(DType::u8, 1, layout.row_scales_offset() + scale_bytes);
  std::memset(packed.data, 0, packed.bytes());
#pragma omp parallel for num_threads(threads) schedule(static, kPanel)
  for (std::int64_t row = 0; row < weights.codes.rows; ++row) pack_row(layout, weights, row, packed);
  return packed;
}

}  // namespace nibblebench::linear::cpu
