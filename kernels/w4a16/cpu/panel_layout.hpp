// The CPU's packed weights. A panel is a run of lines, and a line has one 32-bit word for each of the panel's channels.
// Each group starts with a line of headers (the scale in the low half, the offset in the high half). Lines of codes
// follow, where nibble i of a word is the step's input i.
#pragma once

#include <cstdint>

#include "nibblebench/common/cpu/panel_gemm.hpp"
#include "nibblebench/w4a16/w4a16.hpp"

namespace nibblebench::w4a16::cpu {

struct PanelLayout {
  std::int64_t group;  ///< In whole steps, even when it is the whole channel.
  std::int64_t panel_words;
  std::int64_t panels;

  explicit PanelLayout(const Layout& layout)
      : group(round_up(layout.group == kPerChannel ? layout.packed_k : layout.group, simd::kStep)),
        panel_words((ceil_div(layout.packed_k, simd::kStep) + ceil_div(layout.packed_k, group)) * simd::kPanel),
        panels(simd::panel_count(layout.n)) {}

  /// The index of the word that holds a group's header.
  [[nodiscard]] std::int64_t header(std::int64_t channel, std::int64_t group_index) const {
    return channel / simd::kPanel * panel_words + group_index * (group / simd::kStep + 1) * simd::kPanel +
           channel % simd::kPanel;
  }

  /// From a header to the word that holds the group's `input`-th code.
  static std::int64_t codes_offset(std::int64_t input) { return (1 + input / simd::kStep) * simd::kPanel; }
};

}  // namespace nibblebench::w4a16::cpu
