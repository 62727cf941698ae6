// The lists of shapes that a sweep file can name.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace nibblebench::io {

struct ProductShape {
  std::int64_t m = 0;
  std::int64_t k = 0;
  std::int64_t n = 0;

  bool operator==(const ProductShape&) const = default;
};

/// Exponents of two, both included.
struct Powers {
  int least = 0;
  int most = 0;
};

constexpr int kHighestPower = 30;

std::vector<std::string> preset_names();

/// Nothing for a preset that is a fixed list.
std::optional<Powers> default_powers(std::string_view preset);

std::vector<ProductShape> preset_shapes(std::string_view preset, Powers powers = {});

}  // namespace nibblebench::io
