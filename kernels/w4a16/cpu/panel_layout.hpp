// The CPU's packed weights. A panel is a run of lines, and a line has one 32-bit word for each of the panel's channels.
// A group is a line of f32 scales, a line of f32 shifts, and a line of codes for each step, whose nibble i is the
// step's input i. Whatever the ZeroPoint, a weight is code · scale + shift.
#pragma once

#include <cstdint>
#include <numeric>

#include "nibblebench/common/cpu/panel_gemm.hpp"
#include "nibblebench/w4a16/w4a16.hpp"

namespace nibblebench::w4a16::cpu {

struct PanelLayout {
  static constexpr int kHeaderLines = 2;

  /// Longer groups are cut up, which bounds the sums that the one-token kernel keeps before it scales them.
  static constexpr std::int64_t kLongestGroup = 256;

  std::int64_t group;
  std::int64_t panel_words;
  std::int64_t panels;

  explicit PanelLayout(const Layout& layout)
      : group(is_one_group(layout) ? kLongestGroup : std::gcd(layout.group, kLongestGroup)),
        panel_words((ceil_div(layout.packed_k, simd::kStep) + ceil_div(layout.packed_k, group) * kHeaderLines) *
                    simd::kPanel),
        panels(simd::panel_count(layout.n)) {}

  /// The first line of the group that starts at this input.
  [[nodiscard]] std::int64_t header_line(std::int64_t input) const {
    return input / simd::kStep + input / group * kHeaderLines;
  }

 private:
  static bool is_one_group(const Layout& layout) { return group_count(layout.packed_k, layout.group) == 1; }
};

}  // namespace nibblebench::w4a16::cpu
