// Which rows a thread takes. Cores seldom run at one speed, so the last rows go to whichever is free.
#pragma once

#include <algorithm>
#include <atomic>
#include <cstdint>

#include "nibblebench/core/tensor.hpp"

namespace nibblebench::rmsnorm_quant::cpu {

/// A thread starts on most of an even share, and then draws ever shorter runs from the rest. It knows one row ahead, so
/// that this can be fetched meanwhile.
class RowCursor {
 public:
  /// The threads of a team share `drawn`, which starts at 0.
  RowCursor(std::int64_t rows, std::int64_t cols, int thread, int threads, std::atomic<std::int64_t>& drawn)
      : rows_(rows), threads_(threads), shortest_run_(ceil_div(kShortestRunElements, cols)), drawn_(drawn) {
    const std::int64_t held_back = rows / kHeldBackPart >= shortest_run_ * threads ? rows / kHeldBackPart : 0;
    first_drawn_ = rows - held_back;
    following_ = first_drawn_ * thread / threads;
    run_end_ = first_drawn_ * (thread + 1) / threads;
    if (following_ == run_end_) following_ = rows;
    advance();
  }

  [[nodiscard]] bool done() const { return done_; }

  /// Once done, it stays on the last row.
  [[nodiscard]] std::int64_t row() const { return row_; }

  /// The row after this one, or this one if it is the thread's last.
  [[nodiscard]] std::int64_t ahead() const { return following_ < rows_ ? following_ : row_; }

  void advance() {
    done_ = following_ >= rows_;
    if (done_) return;
    row_ = following_++;
    if (following_ == run_end_) draw_run();
  }

 private:
  /// A jump to another run costs about as much as 4,000 elements, since the hardware's prefetching starts anew.
  static constexpr std::int64_t kShortestRunElements = 1 << 15;
  /// A quarter evens out a core that is slowed by a busy neighbour on its other hardware thread.
  static constexpr std::int64_t kHeldBackPart = 4;

  void draw_run() {
    following_ = rows_;
    if (first_drawn_ == rows_) return;
    const std::int64_t left = rows_ - first_drawn_ - drawn_.load(std::memory_order_relaxed);
    const std::int64_t run = std::max(left / (2 * threads_), shortest_run_);
    following_ = first_drawn_ + drawn_.fetch_add(run, std::memory_order_relaxed);
    run_end_ = following_ + run;
  }

  std::int64_t rows_;
  std::int64_t threads_;
  std::int64_t shortest_run_;
  std::atomic<std::int64_t>& drawn_;
  std::int64_t first_drawn_;
  std::int64_t following_;
  std::int64_t run_end_;
  std::int64_t row_ = 0;
  bool done_ = false;
};

}  // namespace nibblebench::rmsnorm_quant::cpu
