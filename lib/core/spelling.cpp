#include "nibblebench/core/spelling.hpp"

#include <algorithm>
#include <cctype>
#include <numeric>
#include <utility>
#include <vector>

namespace nibblebench {
namespace {

std::size_t edit_distance(std::string_view from, std::string_view to) {
  std::vector<std::size_t> distances(to.size() + 1);
  std::iota(distances.begin(), distances.end(), 0);
  for (const char letter : from) {
    std::size_t diagonal = distances[0]++;
    for (std::size_t i = 1; i <= to.size(); ++i) {
      const std::size_t replaced = diagonal + (letter == to[i - 1] ? 0 : 1);
      diagonal = std::exchange(distances[i], std::min({replaced, distances[i] + 1, distances[i - 1] + 1}));
    }
  }
  return distances.back();
}

}  // namespace

std::string folded(std::string_view text) {
  constexpr std::string_view kSpace = " \t\r\n";
  std::string lower(text.substr(0, text.find_last_not_of(kSpace) + 1));
  lower.erase(0, lower.find_first_not_of(kSpace));
  for (char& c : lower) c = static_cast<char>(std::tolower(static_cast<unsigned char>(c)));
  return lower;
}

std::string nearest(std::string_view text, std::span<const std::string> choices) {
  constexpr std::size_t kLongestCompared = 256;
  const std::string typed = folded(text).substr(0, kLongestCompared);
  return std::ranges::min(choices, {}, [&](const std::string& choice) { return edit_distance(typed, folded(choice)); });
}

}  // namespace nibblebench
