// Judges what is made of a product's sums, for either device.
#pragma once

#include <array>
#include <cmath>

#include "nibblebench/check/reference.hpp"
#include "nibblebench/common/gating.hpp"
#include "nibblebench/common/spans.hpp"

namespace nibblebench {

/// A reference's sums, and how far a kernel's may lie from them.
struct SumViews {
  ConstView values;
  ConstView slack;

  [[nodiscard]] NIBBLEBENCH_HOST_DEVICE double at(std::int64_t row, std::int64_t col, int side = 0) const {
    return values.empty() ? 0 : load(values, row, col) + side * static_cast<double>(load(slack, row, col));
  }
};

NIBBLEBENCH_HOST_DEVICE inline double gated_value(const Gating& gating, double gate, double up) {
  if (!gating.gated()) return Gating::squared_relu(up);
  const double g = gating.clamped_gate(gate);
  const double sigmoid_form = g * activate(Activation::sigmoid, g * (gating.slope() + gating.curve() * g * g));
  return (gating.kind == Gating::Kind::gelu ? activate(Activation::gelu, g) : sigmoid_form) * gating.up_factor(up);
}

/// The worst of a span, where of(col) gives a reference and its tolerance.
template <class Of>
NIBBLEBENCH_HOST_DEVICE Finding worst_in(const Span& span, ConstView results, const Of& of) {
  Finding worst{};
  for (std::int64_t col = span.begin; col < span.end; ++col) {
    const auto [wanted, allowed] = of(col);
    worst.merge(finding_of(results, span.row, col, wanted, allowed));
  }
  return worst;
}

/// For summarize_spans: an MLP's h, from the references of its gate and up.
struct JudgeInner {
  using Summary = Finding;
  static constexpr std::int64_t kWidth = 32;

  Gating gating;
  SumViews gate;
  SumViews up;
  ConstView h;

  NIBBLEBENCH_HOST_DEVICE Finding operator()(const Span& span) const {
    return worst_in(span, h, [&](std::int64_t col) {
      const auto corner = [&](int gate_side, int up_side) {
        return gated_value(gating, gate.at(span.row, col, gate_side), up.at(span.row, col, up_side));
      };
      const double wanted = corner(0, 0);
      double moved = 0;
      for (int i = 0; i < 4; ++i) moved = fmax(moved, fabs(corner(i % 2 * 2 - 1, i / 2 * 2 - 1) - wanted));
      // In f32 a gate's factor, which is at most 1, has an absolute error.
      const double in_f32 =
          0x1p-21 * fabs(gating.clamped_gate(gate.at(span.row, col)) * gating.up_factor(up.at(span.row, col)));
      return std::array{wanted, moved + in_f32 + tolerance(h.dtype, 0, {.value = wanted}, 0)};
    });
  }
};

inline SumViews view_of(const ReferenceSums& sums) { return {sums.values, sums.slack}; }

template <class Judge>
Finding worst_of(Device& device, ConstView results, const Judge& judge) {
  Finding worst{};
  for (const Finding& finding : summarize_spans(device, results.rows, results.cols, judge)) worst.merge(finding);
  return worst;
}

}  // namespace nibblebench
