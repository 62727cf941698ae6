// Lets a check look at every element where it lies, and bring only a small summary to the host.
#pragma once

#include <cstdint>
#include <vector>

#include "nibblebench/common/for_each.hpp"

namespace nibblebench {

/// Consecutive columns of one row.
struct Span {
  std::int64_t row;
  std::int64_t begin;
  std::int64_t end;
};

/// The body for for_each behind summarize_spans. A .cu file instantiates for_each_on_cuda for it.
template <class Summarize>
struct SpanSummaries {
  using Summary = typename Summarize::Summary;

  Summarize summarize;
  std::int64_t cols;
  Summary* summaries;

  NIBBLEBENCH_HOST_DEVICE void operator()(std::int64_t row, std::int64_t index) const {
    const std::int64_t begin = index * Summarize::kWidth;
    const std::int64_t end = cols - begin < Summarize::kWidth ? cols : begin + Summarize::kWidth;
    summaries[row * ceil_div(cols, Summarize::kWidth) + index] = summarize(Span{row, begin, end});
  }
};

/// summarize(span) for the spans of Summarize::kWidth columns that cover a grid, row by row.
template <class Summarize>
auto summarize_spans(Device& device, std::int64_t rows, std::int64_t cols, const Summarize& summarize) {
  using Summary = typename Summarize::Summary;
  const std::int64_t spans = ceil_div(cols, Summarize::kWidth);
  std::vector<Summary> summaries(rows * spans);
  const View host{summaries.data(), DType::u8, 1, static_cast<std::int64_t>(summaries.size() * sizeof(Summary))};
  const Tensor on_device = device.allocate(DType::u8, 1, host.cols);
  for_each(device, rows, spans, SpanSummaries<Summarize>{summarize, cols, on_device.row<Summary>()});
  device.copy(host, on_device);
  return summaries;
}

}  // namespace nibblebench
