#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace nibblebench::benchmarks {

/// One distinct shape among a model's linear layers.
struct Layer {
  std::int64_t k = 0;
  std::int64_t n = 0;
  std::int64_t count = 1;  ///< How often the model has it.
};

struct Model {
  std::string name;
  std::vector<Layer> layers;
};

/// The models of the default grid, smallest first.
std::vector<Model> default_models();

/// Those, and the ones that run only when named.
std::vector<Model> catalogue();

/// In any case.
std::optional<Model> find_in_catalogue(std::string_view name);

}  // namespace nibblebench::benchmarks
