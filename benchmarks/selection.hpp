#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "nibblebench/benchmarks/catalogue.hpp"
#include "nibblebench/core/dtype.hpp"

namespace nibblebench::benchmarks {

struct Shape {
  std::int64_t m = 0;
  std::int64_t k = 0;
  std::optional<std::int64_t> n;
};

/// What the selection flags ask for. An axis that is empty keeps each family's default values.
struct Selection {
  std::vector<Model> models;
  std::vector<Shape> shapes;
  std::vector<std::int64_t> tokens;
  std::vector<DType> dtypes;
  std::vector<std::int64_t> groups;
  bool quick = false;  ///< Nothing was asked for, so a few rows of each default grid run.

  /// Whether a flag was given that only the families with linear layers understand.
  [[nodiscard]] bool wants_layers() const { return !models.empty() || !groups.empty(); }

  [[nodiscard]] bool empty() const { return !wants_layers() && shapes.empty() && tokens.empty() && dtypes.empty(); }

  /// The token counts at which a shape runs: its own M, and those of --tokens.
  [[nodiscard]] std::vector<std::int64_t> tokens_of(const Shape& shape) const {
    std::vector<std::int64_t> counts = tokens;
    counts.insert(counts.begin(), shape.m);
    return counts;
  }
};

/// An axis of a grid: the values that a flag chose, or else the family's.
template <class T>
std::vector<T> chosen_or(const std::vector<T>& chosen, std::vector<T> defaults) {
  return chosen.empty() ? defaults : chosen;
}

/// 1, 2, 4, ..., last.
inline std::vector<std::int64_t> powers_of_two(std::int64_t last) {
  std::vector<std::int64_t> values;
  for (std::int64_t value = 1; value <= last; value *= 2) values.push_back(value);
  return values;
}

}  // namespace nibblebench::benchmarks
