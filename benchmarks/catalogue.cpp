#include "nibblebench/benchmarks/catalogue.hpp"

#include <algorithm>
#include <cctype>
#include <utility>

namespace nibblebench::benchmarks {
namespace {

/// `shapes` are (K, N) of the layers of one block.
Model repeated(std::string name, std::int64_t blocks, const std::vector<std::pair<int, int>>& shapes) {
  Model model{.name = std::move(name)};
  for (const auto& [k, n] : shapes) model.layers.push_back({.k = k, .n = n, .count = blocks});
  return model;
}

}  // namespace

// The layers are QKV, the attention's output, gate and up, and down. Falcon runs attention and MLP side by side, so it
// has one layer into both and one out of both.
std::vector<Model> default_models() {
  return {repeated("Llama7B", 32, {{4096, 12288}, {4096, 4096}, {4096, 21504}, {10752, 4096}}),
          repeated("Llama13B", 40, {{5120, 15360}, {5120, 5120}, {5120, 27136}, {13568, 5120}}),
          repeated("Llama33B", 60, {{6656, 19968}, {6656, 6656}, {6656, 35328}, {17664, 6656}}),
          repeated("Llama65B", 80, {{8192, 24576}, {8192, 8192}, {8192, 43520}, {21760, 8192}}),
          repeated("Falcon180B", 80, {{14848, 75264}, {74240, 14848}})};
}

std::vector<Model> catalogue() {
  std::vector<Model> models = default_models();
  models.push_back(repeated("Llama3-8B", 32, {{4096, 6144}, {4096, 4096}, {4096, 28672}, {14336, 4096}}));
  models.push_back(repeated("Llama3-70B", 80, {{8192, 10240}, {8192, 8192}, {8192, 57344}, {28672, 8192}}));
  models.push_back(repeated("Qwen3-32B", 64, {{5120, 10240}, {8192, 5120}, {5120, 51200}, {25600, 5120}}));
  return models;
}

std::optional<Model> find_in_catalogue(std::string_view name) {
  const auto lower = [](unsigned char c) { return std::tolower(c); };
  for (const Model& model : catalogue()) {
    if (std::ranges::equal(model.name, name, {}, lower, lower)) return model;
  }
  return std::nullopt;
}

}  // namespace nibblebench::benchmarks
