#include "nibblebench/io/shape_presets.hpp"

#include <utility>

namespace nibblebench::io {
namespace {

/// Each of a model's layers at each token count.
struct FixedPreset {
  std::string_view name;
  std::vector<std::int64_t> tokens;
  std::vector<std::pair<std::int64_t, std::int64_t>> layers;  ///< K and N.
};

std::vector<FixedPreset> fixed_presets() {
  const std::vector<std::int64_t> contexts = {16384, 128000};
  return {{"llama", {16384}, {{8192, 1280}, {1024, 8192}, {8192, 7168}, {3584, 8192}}},
          {"llama4", contexts, {{8192, 5120}, {8192, 8192}, {8192, 1024}}},
          {"deepseek_v3_236b", contexts, {{1536, 5120}, {7168, 7168}}},
          {"deepseek_v3_671b", contexts, {{2048, 7168}, {7168, 7168}}},
          {"qwen3_32b", contexts, {{5120, 5120}, {5120, 640}}},
          {"gemma3_27b", contexts, {{4096, 4096}, {4096, 1024}}}};
}

std::vector<ProductShape> cubes(const std::vector<std::int64_t>& sizes, bool with_halfway) {
  std::vector<ProductShape> shapes;
  for (const std::int64_t size : sizes) {
    shapes.push_back({size, size, size});
    const std::int64_t halfway = size + size / 2;
    if (with_halfway) shapes.push_back({halfway, halfway, halfway});
  }
  return shapes;
}

std::vector<ProductShape> combinations(const std::vector<std::int64_t>& sizes, bool ascending_only) {
  std::vector<ProductShape> shapes;
  for (const std::int64_t m : sizes) {
    for (const std::int64_t k : sizes) {
      for (const std::int64_t n : sizes) {
        if (!ascending_only || (m <= k && k <= n)) shapes.push_back({m, k, n});
      }
    }
  }
  return shapes;
}

}  // namespace

std::vector<std::string> preset_names() {
  std::vector<std::string> names = {"pow2", "pow2_extended", "sweep", "small_sweep"};
  for (const FixedPreset& preset : fixed_presets()) names.emplace_back(preset.name);
  return names;
}

std::optional<Powers> default_powers(std::string_view preset) {
  if (preset == "sweep") return Powers{8, 15};
  if (preset == "pow2" || preset == "pow2_extended" || preset == "small_sweep") return Powers{10, 14};
  return std::nullopt;
}

std::vector<ProductShape> preset_shapes(std::string_view preset, Powers powers) {
  if (default_powers(preset)) {
    std::vector<std::int64_t> sizes;
    for (int power = powers.least; power <= powers.most; ++power) sizes.push_back(std::int64_t{1} << power);
    return preset.starts_with("pow2") ? cubes(sizes, preset == "pow2_extended")
                                      : combinations(sizes, preset == "small_sweep");
  }
  std::vector<ProductShape> shapes;
  for (const FixedPreset& fixed : fixed_presets()) {
    if (fixed.name != preset) continue;
    for (const std::int64_t m : fixed.tokens) {
      for (const auto& [k, n] : fixed.layers) shapes.push_back({m, k, n});
    }
  }
  return shapes;
}

}  // namespace nibblebench::io
