#include "nibblebench/benchmarks/table.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

namespace nibblebench::benchmarks {

std::string Table::text() const {
  std::vector<std::string> texts(lines_.size());
  for (std::size_t column = 0; column < lines_.front().size(); ++column) {
    std::size_t width = 0;
    for (const auto& cells : lines_) width = std::max(width, cells.at(column).size());
    const bool numeric = !empty() && lines_[1][column].find_first_of("0123456789-") == 0;
    for (std::size_t line = 0; line < lines_.size(); ++line) {
      const std::string& cell = lines_[line][column];
      texts[line] += numeric ? fmt::format("  {:>{}}", cell, width) : fmt::format("  {:<{}}", cell, width);
    }
  }
  std::string text;
  for (const std::string& line : texts) text.append(line, 0, line.find_last_not_of(' ') + 1).append("\n");
  return text;
}

std::string significant(double value) {
  const int magnitude = std::isnormal(value) ? static_cast<int>(std::floor(std::log10(std::abs(value)))) : 0;
  return fmt::format("{:.{}f}", value, std::max(3 - magnitude, 0));
}

}  // namespace nibblebench::benchmarks
