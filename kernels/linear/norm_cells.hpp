// The references for the norms and the residual, as bodies for for_each.
//
// Moments that differ in their last bit can change an activation's code, or a row's scale and so all its codes. So
// the reference does not bring its own: it judges those that the kernel reports, and then follows them exactly.
#pragma once

#include <cstdint>

#include "nibblebench/check/gating_cells.hpp"
#include "nibblebench/linear/linear.hpp"

namespace nibblebench::linear {

/// For summarize_spans, over a grid with one column.
struct JudgeMoments {
  struct Summary {
    double error;  ///< Over the tolerance.
    Moments got;
    Moments reference;
  };
  static constexpr std::int64_t kWidth = 1;

  /// 128 roundings of f32: room for any order of summing, and far below a step of f16.
  static constexpr double kTolerance = 0x1p-17;

  ConstView x;
  ConstView moments;
  quant::Norm norm;

  NIBBLEBENCH_HOST_DEVICE Summary operator()(Span span) const {
    const auto count = static_cast<double>(x.cols);
    double sum = 0;
    for (std::int64_t k = 0; k < x.cols; ++k) sum += load(x, span.row, k);
    const double mean = norm.centres ? sum / count : 0;
    double squares = 0;
    for (std::int64_t k = 0; k < x.cols; ++k) {
      const double offset = load(x, span.row, k) - mean;
      squares += offset * offset;
    }
    const double deviation = sqrt(squares / count + norm.epsilon);

    const Moments got{load(moments, span.row, 0), load(moments, span.row, 1)};
    const double miss = fabs(got.mean - mean);
    // A variance may be taken around the rounded mean, which adds the square of its miss.
    const double widened = 1 - deviation / sqrt(deviation * deviation + miss * miss);
    const double mean_error = miss / (kTolerance * (fabs(mean) + deviation));
    const double inverse_error = fabs(got.inverse_deviation * deviation - 1) / (kTolerance + widened);
    const double error = mean_error + inverse_error >= 0 ? fmax(mean_error, inverse_error) : HUGE_VAL;  // NaN: false
    return {error, got, {static_cast<float>(mean), static_cast<float>(1 / deviation)}};
  }
};

struct Normalize {
  ConstView x;
  ConstView moments;
  ConstView weight;
  View out;

  NIBBLEBENCH_HOST_DEVICE void operator()(std::int64_t token, std::int64_t k) const {
    store(out, token, k,
          quant::normalized(x.dtype, {load(moments, token, 0), load(moments, token, 1)}, load(x, token, k),
                            weight.empty() ? 1 : load(weight, 0, k)));
  }
};

/// For summarize_spans: y = x + sums.
struct JudgeResidual {
  using Summary = Finding;
  static constexpr std::int64_t kWidth = 128;

  SumViews sums;
  ConstView x;
  ConstView y;

  NIBBLEBENCH_HOST_DEVICE Finding operator()(const Span& span) const {
    return worst_in(span, y, [&](std::int64_t col) {
      const double wanted = load(x, span.row, col) + sums.at(span.row, col);
      return std::array{wanted, load(sums.slack, span.row, col) + tolerance(y.dtype, 0, {.value = wanted}, 0)};
    });
  }
};

}  // namespace nibblebench::linear
