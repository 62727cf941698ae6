// The element-wise parts of the layer's check, for either device.
#pragma once

#include <cmath>

#include "nibblebench/check/gating_cells.hpp"

namespace nibblebench::moe {

/// Cell (row, col) of `to`, which is row indices[row] / divisor of `from`.
struct GatherRows {
  ConstView from;
  const std::int32_t* indices;
  std::int64_t divisor;
  View to;

  NIBBLEBENCH_HOST_DEVICE void operator()(std::int64_t row, std::int64_t col) const {
    store(to, row, col, load(from, indices[row] / divisor, col));
  }
};

/// Cell (row, col) of one expert's outputs: adds it to its token's, with its weight. A token may name an expert twice,
/// so the first of its rows adds them all.
struct AddWeighted {
  SumViews outputs;
  const std::int32_t* slots;
  ConstView weights;
  View values;
  View slack;

  NIBBLEBENCH_HOST_DEVICE void operator()(std::int64_t first, std::int64_t col) const {
    const std::int64_t token = slots[first] / weights.cols;
    if (first > 0 && slots[first - 1] / weights.cols == token) return;
    for (std::int64_t row = first; row < outputs.values.rows && slots[row] / weights.cols == token; ++row) {
      const double weight = load(weights, token, slots[row] % weights.cols);
      values.row<double>(token)[col] += weight * outputs.at(row, col);
      slack.row<double>(token)[col] += fabs(weight) * load(outputs.slack, row, col);
    }
  }
};

struct JudgeOutput {
  using Summary = Finding;
  static constexpr std::int64_t kWidth = 128;

  ConstView values;  ///< f64, as `slack` is.
  ConstView slack;
  ConstView y;

  NIBBLEBENCH_HOST_DEVICE Finding operator()(const Span& span) const {
    return worst_in(span, y, [&](std::int64_t col) {
      const double wanted = values.row<double>(span.row)[col];
      return std::array{wanted, slack.row<double>(span.row)[col] + tolerance(y.dtype, 0, {.value = wanted}, 0)};
    });
  }
};

}  // namespace nibblebench::moe
