#pragma once

#include <chrono>
#include <cstddef>

namespace nibblebench::gbench {

/// A bar on the last line of stderr, when that is a terminal.
class Progress {
 public:
  explicit Progress(std::size_t total);

  void draw(std::size_t done) const;

  /// Must come before any other output.
  void erase() const;

 private:
  std::size_t total_;
  bool visible_;
  std::chrono::steady_clock::time_point start_ = std::chrono::steady_clock::now();
};

}  // namespace nibblebench::gbench
