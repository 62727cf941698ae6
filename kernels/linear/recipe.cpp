#include "nibblebench/linear/recipe.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <span>

#include "nibblebench/core/errors.hpp"
#include "nibblebench/core/layer_kinds.hpp"
#include "nibblebench/core/spelling.hpp"
#include "nibblebench/core/text.hpp"

namespace nibblebench::linear {
namespace {

using enum Sparsity;

constexpr std::string_view kIntx = "int8_dynamic_activation_intx_weight";
constexpr std::array kInt4Groups{32, 64, 128, 256};
constexpr int kMostBits = 8;
constexpr int kMarlinGroup = 128;
constexpr float kLeastGroupScale = 1e-6F;

constexpr Format widened(Format format) {
  format.wide = true;
  return format;
}

constexpr Format kInt8{Rule::symmetric, Code::integer, 8};
constexpr Format kInt8Tokens{
    .rule = Rule::symmetric, .code = Code::integer, .bits = 8, .least_scale = 1e-5F, .restricted = true};
constexpr Format kFp8{Rule::fp8, Code::e4m3, 8};
constexpr Format kFp8Tensor = widened({Rule::fp8, Code::e4m3, 8, kPerTensor});
constexpr Format kMxfp4{.rule = Rule::mxfp4, .code = Code::e2m1, .bits = 4, .group = 32, .scale_type = ScaleType::e8m0};
constexpr Format kNvfp4{.rule = Rule::nvfp4,
                        .code = Code::e2m1,
                        .bits = 4,
                        .group = 16,
                        .scale_type = ScaleType::e4m3,
                        .global = GlobalScale::divides};

/// With f32 scales. A block of zeros takes the scale that vLLM gives it.
constexpr Format fp8_in_f32(std::int64_t group, int block_rows = 1) {
  return {.rule = Rule::fp8,
          .code = Code::e4m3,
          .bits = 8,
          .group = group,
          .least_scale = 1e-10F / 448,
          .block_rows = block_rows,
          .scale_type = ScaleType::f32};
}

constexpr Format symmetric_int4(int group) {
  return {Rule::symmetric, Code::integer, 4, group, Zero::fixed, kLeastGroupScale};
}

/// The recipes whose names hold no numbers to choose.
const std::vector<Recipe>& fixed_recipes() {
  static const std::vector<Recipe> recipes{
      {"baseline"},
      {"int8wo", none, kInt8},
      {"int8dq", none, kInt8, kInt8Tokens, true},
      {"int8dq_prefill_wo_decode", none, kInt8, kInt8Tokens, true, true},
      {"int8adq-int4w-symm", none, widened({Rule::symmetric, Code::integer, 4}), widened(kInt8)},
      {"marlin", none, symmetric_int4(kMarlinGroup)},
      {"marlin-qqq",
       none,
       {.rule = Rule::qqq, .code = Code::integer, .bits = 4, .group = kMarlinGroup, .global = GlobalScale::multiplies},
       widened(kInt8Tokens)},
      {"fp6", none, {Rule::fp6, Code::e3m2, 6}},
      {"float8wo", none, kFp8},
      {"float8dq", none, kFp8Tensor, kFp8Tensor},
      {"float8dq-tensor", none, kFp8Tensor, kFp8Tensor},
      {"float8dq-row", none, widened(kFp8), widened(kFp8)},
      {"float8dq-block", none, fp8_in_f32(128, 128), fp8_in_f32(128)},
      {"float8dq-mxfp4w", none, kMxfp4, fp8_in_f32(kPerRow)},
      {"mxfp4wo", none, kMxfp4},
      {"nvfp4wo", none, kNvfp4}};
  return recipes;
}

Recipe int4wo(int group, bool hqq) {
  return {fmt::format("int4wo-{}{}", group, hqq ? "-hqq" : ""),
          none,
          {hqq ? Rule::hqq : Rule::float_zero, Code::integer, 4, group, Zero::shift, kLeastGroupScale}};
}

Recipe symmetric_int4wo(int group) { return {fmt::format("int4wo-{}-symm", group), none, symmetric_int4(group)}; }

Recipe uintx(int bits, int group, bool hqq) {
  return {fmt::format("uintx-{}-{}{}", bits, group, hqq ? "-hqq" : ""),
          none,
          {hqq ? Rule::hqq : Rule::asymmetric, Code::integer, bits, group, hqq ? Zero::shift : Zero::integer}};
}

Recipe intx(int bits, int group, bool has_zeros) {
  return {fmt::format("{}-{}-{}-{}", kIntx, bits, group, has_zeros ? "True" : "False"),
          none,
          {Rule::intx, Code::integer, bits, group, has_zeros ? Zero::integer : Zero::fixed},
          {Rule::asymmetric, Code::integer, 8, kPerRow, Zero::integer}};
}

/// Those that follow a dash.
std::vector<int> numbers_in(std::string_view text) {
  std::vector<int> numbers;
  for (std::size_t dash = text.find('-'); dash != std::string_view::npos; dash = text.find('-', dash + 1)) {
    int number = 0;
    if (std::from_chars(text.data() + dash + 1, text.data() + text.size(), number).ec != std::errc()) continue;
    numbers.push_back(number);
  }
  return numbers;
}

/// Every kind of recipe, with the valid numbers that are nearest to those in the text.
std::vector<Recipe> candidates_for(std::string_view text) {
  const std::vector<int> numbers = numbers_in(text);
  const int first = numbers.empty() ? 4 : numbers[0];
  const int bits = std::clamp(first, 1, kMostBits);
  const int group = numbers.size() > 1 && numbers[1] > 0 ? numbers[1] : 64;
  const int int4_group = std::ranges::min(kInt4Groups, {}, [&](double valid) { return std::abs(valid - first); });
  std::vector<Recipe> recipes = fixed_recipes();
  recipes.insert(recipes.end(), {int4wo(int4_group, false), int4wo(int4_group, true), symmetric_int4wo(int4_group),
                                 uintx(bits, group, false), uintx(bits, group, true), intx(bits, group, true),
                                 intx(bits, group, false)});
  return recipes;
}

/// Of the same kind, if the text starts as one: "int4wo" lacks its group, and is no misspelling of "int8wo".
std::string nearest_recipe(std::string_view text, const std::vector<std::string>& names) {
  const auto stem = [](std::string_view name) { return name.substr(0, name.find('-')); };
  std::vector<std::string> kin = names;
  std::erase_if(kin, [&](const std::string& name) { return stem(name) != stem(text); });
  return nearest(text, kin.empty() ? names : kin);
}

bool is_torchao_fp8(const Recipe& recipe) {
  return recipe.activations.rule == Rule::fp8 && recipe.activations.scale_type == ScaleType::layer;
}

Recipe with_sparsity(Recipe recipe, Sparsity sparsity) {
  recipe.sparsity = sparsity;
  if (sparsity == two_of_four && is_torchao_fp8(recipe)) {
    recipe.weights = widened(kFp8);
    recipe.activations = widened({Rule::fp8, Code::e5m2, 8});
  }
  return recipe;
}

std::size_t index_of(std::string_view what, std::string_view text, const std::vector<std::string>& choices) {
  const auto found = std::ranges::find(choices, folded(text));
  if (found != choices.end()) return found - choices.begin();
  throw InputError(fmt::format("'{}' is not a {}: the nearest is {}. The choices are {}", printable(text), what,
                               nearest(text, choices), fmt::join(choices, ", ")));
}

}  // namespace

std::string_view name_of(Layer layer) { return kLayerNames.at(static_cast<std::size_t>(layer)); }

Recipe parse_recipe(std::string_view text, Sparsity sparsity) {
  std::string typed = folded(text);
  if (typed.starts_with(kIntx) && typed.ends_with('-')) typed += "false";  // torchao's only way to say it
  std::vector<std::string> names;
  for (const Recipe& recipe : candidates_for(typed)) {
    if (folded(recipe.name) == typed) return with_sparsity(recipe, sparsity);
    names.push_back(recipe.name);
  }
  throw InputError(fmt::format(
      "'{}' is not a recipe: the nearest is {}. The choices are {}, int4wo-G[-hqq|-symm] (G = {}), uintx-B-G[-hqq] and "
      "{}-B-G-True|False (B = 1 to {})",
      printable(text), nearest_recipe(typed, names), fmt::join(std::span(names).first(fixed_recipes().size()), ", "),
      fmt::join(kInt4Groups, ", "), kIntx, kMostBits));
}

Sparsity parse_sparsity(std::string_view text) {
  constexpr std::array kMeanings{none, two_of_four, two_of_four, block};
  return kMeanings.at(index_of("sparsity", text, {"none", "semi-sparse", "2:4", "block"}));
}

Layer parse_layer(std::string_view text) {
  return static_cast<Layer>(index_of("layer", text, {kLayerNames.begin(), kLayerNames.end()}));
}

std::optional<std::string> why_unpaired(const Recipe& recipe) {
  if (recipe.sparsity == none || !recipe.weights.quantized()) return std::nullopt;
  if (recipe.sparsity == block) return "block sparsity combines only with baseline";
  if (recipe.name == "marlin" || recipe.name == "int8dq" || is_torchao_fp8(recipe)) return std::nullopt;
  return "2:4 sparsity combines only with baseline, marlin, int8dq, float8dq and its -tensor and -row";
}

Format activation_format(const Recipe& recipe, DType dtype, std::int64_t tokens) {
  if (recipe.weight_only_decode && tokens == 1) return {};
  return recipe.wide_in_f16 && dtype == DType::f16 ? widened(recipe.activations) : recipe.activations;
}

std::vector<Recipe> typical_recipes() {
  std::vector<Recipe> recipes = fixed_recipes();
  std::erase_if(recipes, [](const Recipe& recipe) { return recipe.name == "float8dq"; });
  recipes.insert(recipes.end(),
                 {int4wo(32, false), int4wo(128, false), int4wo(128, true), symmetric_int4wo(32), uintx(2, 64, false),
                  uintx(3, 64, false), uintx(3, 64, true), intx(4, 32, true), intx(4, 32, false)});
  for (const char* name : {"baseline", "marlin", "int8dq", "float8dq-row"}) {
    recipes.push_back(parse_recipe(name, two_of_four));
  }
  recipes.push_back(parse_recipe("baseline", block));
  return recipes;
}

}  // namespace nibblebench::linear
