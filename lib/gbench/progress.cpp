#include "nibblebench/gbench/progress.hpp"

#include <fmt/format.h>
#include <unistd.h>

#include <iostream>
#include <string>

namespace nibblebench::gbench {

Progress::Progress(std::size_t total) : total_(total), visible_(total > 0 && isatty(STDERR_FILENO) != 0) {}

void Progress::draw(std::size_t done) const {
  if (!visible_) return;
  constexpr std::size_t kWidth = 30;
  std::string line =
      fmt::format("\r[{:<{}}] {}/{} rows", std::string(kWidth * done / total_, '#'), kWidth, done, total_);
  if (done > 0) {
    const auto left = (std::chrono::steady_clock::now() - start_) / done * (total_ - done);
    const auto seconds = std::chrono::ceil<std::chrono::seconds>(left).count();
    line += fmt::format(", {}:{:02} left", seconds / 60, seconds % 60);
  }
  std::cerr << line << std::flush;
}

void Progress::erase() const {
  if (visible_) std::cerr << "\r\033[K" << std::flush;
}

}  // namespace nibblebench::gbench
