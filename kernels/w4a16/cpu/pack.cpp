#include <algorithm>
#include <array>
#include <bit>
#include <span>

#include "nibblebench/w4a16/cpu/gemm.hpp"
#include "nibblebench/w4a16/cpu/panel_layout.hpp"

namespace nibblebench::w4a16::cpu {
namespace {

/// Codes are stored less the group's smallest, whose weight becomes the shift. Neither code · scale nor the shift can
/// then be over twice the group's largest weight, so summing them apart loses little, and nothing if all are zero.
void pack_group(const Int4View& weights, std::int64_t channel, std::int64_t first, std::int64_t count,
                std::uint32_t* header) {
  std::array<int, PanelLayout::kLongestGroup> storage;
  const std::span<int> codes(storage.data(), count);
  for (std::int64_t i = 0; i < count; ++i) codes[i] = code_at(weights, channel, first + i);
  const auto smallest = std::ranges::min_element(codes);

  header[0] = std::bit_cast<std::uint32_t>(load(weights.scales, channel, group_at(weights, first)));
  header[simd::kPanel] = std::bit_cast<std::uint32_t>(weight_at(weights, channel, first + (smallest - codes.begin())));
  for (std::int64_t i = 0; i < count; ++i) {
    const auto code = static_cast<std::uint32_t>(codes[i] - *smallest);
    header[(PanelLayout::kHeaderLines + i / simd::kStep) * simd::kPanel] |= code << i % simd::kStep * 4;
  }
}

}  // namespace

std::size_t packed_bytes(const Layout& layout) {
  const PanelLayout panels(layout);
  return checked_bytes(DType::i32, panels.panels, panels.panel_words);
}

void pack(Device& device, const Layout& layout, const Int4View& weights, View packed) {
  const PanelLayout panels(layout);
  device.fill_bytes(packed, 0);
#pragma omp parallel for num_threads(device.stream().threads) schedule(static, simd::kPanel)
  for (std::int64_t channel = 0; channel < layout.n; ++channel) {
    std::uint32_t* const words =
        packed.row<std::uint32_t>() + channel / simd::kPanel * panels.panel_words + channel % simd::kPanel;
    for (std::int64_t first = 0; first < weights.k; first += panels.group) {
      pack_group(weights, channel, first, std::min(panels.group, weights.k - first),
                 words + panels.header_line(first) * simd::kPanel);
    }
  }
}

}  // namespace nibblebench::w4a16::cpu
