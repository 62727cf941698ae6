// Small problems that reach every kernel of linear. They are cut into parts, which the sanitizer runs side by side.
#include "nibblebench/linear/family.hpp"
#include "nibblebench/linear/mlp_plan.hpp"
#include "sanitize/apart.hpp"

namespace nibblebench::test {
namespace {

using namespace linear;

constexpr std::size_t kParts = 4;

/// The typical ones, and one for each decoder that they leave out.
std::vector<Recipe> recipes_of_part(std::size_t part) {
  std::vector<Recipe> all = typical_recipes();
  for (const char* name : {"int4wo-128-symm", "uintx-1-32", "uintx-8-32", "uintx-5-16", "uintx-6-20",
                           "int8_dynamic_activation_intx_weight-4-20-False"}) {
    all.push_back(parse_recipe(name));
  }
  std::vector<Recipe> recipes;
  for (std::size_t i = part; i < all.size(); i += kParts) recipes.push_back(all[i]);
  return recipes;
}

Contender contender_of(Device& device, const Problem& problem, const Inputs& inputs) {
  return contenders_of(device, variants(problem.recipe), problem, inputs).at(0);
}

/// The baseline on a GPU offers none, and without one it would first race its two layouts.
std::vector<Config> configs_to_try(const Device& device, const Contender& contender) {
  if (device.info().kind == DeviceKind::cpu) return {Config()};
  return contender.configs.empty() ? std::vector<Config>{"nk"} : contender.configs;
}

/// Tokens take turns at the layers and at the alignment, so that every pass before and after the product runs.
void check_format(Device& device, Coverage& coverage, const Recipe& recipe, DType dtype, Normal spread = {0, 0.03F}) {
  Problem problem{recipe, 1, kCutK, kCutN, dtype};
  problem.bias = dtype == DType::f16;
  Inputs inputs = make_inputs(device, problem, {}, device.random(dtype, problem.n, problem.k, 2, spread));
  std::size_t turn = dtype == DType::f16 ? 0 : 1;
  for (const std::int64_t m : kCutTokens) {
    problem.m = m;
    problem.layer = turn % 4 < 2 ? Layer::linear : Layer::ln_linear_sigmoid;
    problem.fused = turn % 4 != 3;
    const Placement placement = turn++ % 2 == 0 ? Placement{} : kMisaligned;
    inputs.x = device.random(dtype, m, problem.k, 1);
    const Contender contender = contender_of(device, problem, inputs);
    for (const Config& config :
         coverage.pick(configs_to_try(device, contender), std::string(name_of(dtype)), std::to_string(m))) {
      check_apart(device, contender, config, placement);
    }
  }
}

void check_part(Device& device, std::size_t part) {
  for (const Recipe& recipe : recipes_of_part(part)) {
    Coverage coverage;
    for (const DType dtype : {DType::f16, DType::bf16}) check_format(small(device), coverage, recipe, dtype);
  }
}

void check_chosen(Device& device, const Problem& problem) {
  check_apart(device, contender_of(device, problem, make_inputs(device, problem)), {});
}

bool stores_through_maps(const Config& config) {
  return config.find("persistent") != Config::npos || config.find("balanced") != Config::npos;
}

}  // namespace

PATH_TEST_CASE("the first quarter of the recipes keep to their memory", "[sanitize][linear]") { check_part(device, 0); }
PATH_TEST_CASE("the second quarter of the recipes keep to their memory", "[sanitize][linear]") {
  check_part(device, 1);
}
PATH_TEST_CASE("the third quarter of the recipes keep to their memory", "[sanitize][linear]") { check_part(device, 2); }
PATH_TEST_CASE("the last quarter of the recipes keep to their memory", "[sanitize][linear]") { check_part(device, 3); }

DEVICE_TEST_CASE("recipes keep to their memory with long rows and large scales", "[sanitize][linear]") {
  for (const char* name : {"int8wo", "int8dq", "float8dq-tensor"}) {
    check_chosen(small(device), {parse_recipe(name), 3, 16385, 8, DType::bf16, Layer::ln_linear_sigmoid});
  }
  check_chosen(small(device), {{}, 3, 769, 33, DType::f32, Layer::ln_linear_sigmoid});
  // Large scales take other decoders.
  for (const char* name : {"uintx-1-32", "uintx-2-64", "uintx-3-64", "uintx-4-64", "mxfp4wo",
                           "int8_dynamic_activation_intx_weight-4-32-False"}) {
    Coverage coverage;
    check_format(small(device), coverage, parse_recipe(name), DType::bf16, {0, 300});
  }
}

PATH_TEST_CASE("MLPs keep to their memory", "[sanitize][linear][mlp]") {
  for (const Recipe& recipe :
       {parse_recipe("int4wo-128"), parse_recipe("int8dq"), parse_recipe("baseline", Sparsity::block)}) {
    Coverage coverage;
    for (const std::int64_t m : kCutTokens) {
      const Problem problem{recipe, m, kCutK, kCutN, DType::bf16, Layer::mlp, m != kCutTokens[1]};
      const Contender mlp =
          contenders_of(small(device), mlp_variants(recipe), problem, make_mlp_inputs(small(device), problem)).at(0);
      std::vector<Config> firsts;
      std::vector<Config> downs;
      for (const Config& config : mlp.configs) {
        firsts.push_back(config.substr(0, config.find('+')));
        downs.push_back(config.substr(config.find('+') + 1));
      }
      if (!problem.fused) {
        // Its sums pass through the workspace, where initcheck must see them written.
        std::erase_if(firsts, stores_through_maps);
        std::erase_if(downs, stores_through_maps);
        REQUIRE(mlp.configs.empty() == (firsts.empty() || downs.empty()));
      }
      for (const Config& down :
           problem.fused ? coverage.pick(downs, recipe.name, "") : Coverage().pick(downs, "", "")) {
        for (const Placement placement : {Placement{}, kMisaligned})
          check_apart(small(device), mlp, firsts.front() + "+" + down, placement);
      }
    }
  }
}

TEST_CASE("recipes run the layers at which others raced", "[sanitize][linear][cuda]") {
  for (const Recipe& recipe : typical_recipes()) check_chosen(gpu(), {recipe, 16, 512, 256});
  for (const Recipe& recipe : {parse_recipe("int8dq"), parse_recipe("marlin", Sparsity::two_of_four)}) {
    check_chosen(gpu(), {recipe, 48, 4096, 2048});
  }
}

}  // namespace nibblebench::test
