#include "nibblebench/benchmarks/families/linear.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>
#include <map>
#include <set>
#include <utility>

#include "nibblebench/benchmarks/cli/lines.hpp"
#include "nibblebench/benchmarks/cli/table.hpp"
#include "nibblebench/benchmarks/families.hpp"
#include "nibblebench/benchmarks/families/gemm.hpp"
#include "nibblebench/benchmarks/models/totals.hpp"
#include "nibblebench/core/errors.hpp"
#include "nibblebench/core/text.hpp"
#include "nibblebench/linear/family.hpp"

namespace nibblebench::benchmarks {
namespace {

using linear::Recipe;
using linear::Sparsity;

std::vector<Recipe> default_recipes(const Selection& selection) {
  std::vector<Recipe> recipes = linear::typical_recipes();
  std::erase_if(recipes, [&](const Recipe& recipe) {
    if (!selection.sparsities.empty()) return std::ranges::count(selection.sparsities, recipe.sparsity) == 0;
    const bool is_quick = recipe.name == "int8wo" || recipe.name == "int4wo-128" || recipe.name == "int8dq";
    return selection.quick && !(is_quick && recipe.sparsity == Sparsity::none);
  });
  return recipes;
}

/// As in a sweep file: each recipe alone and with each sparsity, and block sparsity on the baseline.
std::vector<Recipe> paired_recipes(const Selection& selection) {
  std::vector<Recipe> recipes = selection.recipes;
  for (const Sparsity sparsity : selection.sparsities) {
    if (sparsity == Sparsity::block) recipes.push_back(linear::parse_recipe("baseline", sparsity));
    for (const Recipe& recipe : selection.recipes) recipes.push_back(linear::parse_recipe(recipe.name, sparsity));
  }
  return recipes;
}

/// By default one square layer.
std::vector<GemmCase> products_of(Selection selection, const DeviceInfo& info) {
  selection.dtypes = recipe_dtypes(selection);
  if (!selection.default_models.empty() && !selection.ranks) {
    const std::int64_t side = info.kind == DeviceKind::cuda ? 8192 : 4096;
    selection.default_models = {{.layers = {{.k = side, .n = side}}}};
  }
  return gemm_cases(with_layers_merged(selection), info, recipe_tokens(selection, info));
}

/// The hidden and inner sizes of a model's gated MLPs that every token passes.
std::vector<Layer> mlps_of(const Model& model) {
  std::vector<Layer> mlps;
  const std::vector<io::ModelLayer>& layers = model.description.layers;
  for (const io::ModelLayer& gate : layers) {
    const std::string last = gate.name.substr(gate.name.rfind('.') + 1);
    if (gate.routing.routed() || (last != "gate_up_proj" && last != "gate_proj" && last != "w1")) continue;
    const io::LayerShape down{last == "gate_up_proj" ? gate.shape.n / 2 : gate.shape.n, gate.shape.k};
    if (std::ranges::count(layers, down, &io::ModelLayer::shape) > 0) mlps.push_back({.k = down.n, .n = down.k});
  }
  if (mlps.empty())
    throw InputError(fmt::format("--layer=mlp needs a gated MLP, and {} has none outside its experts", model.name));
  return mlps;
}

/// An MLP is no part of a model's total, so a model gives only its sizes.
std::vector<GemmCase> mlps_of(Selection selection, const DeviceInfo& info) {
  if (selection.input && !selection.input->w.empty()) {
    throw InputError("--layer=mlp has three matrices, so it cannot take the \"w\" of --input");
  }
  selection.dtypes = chosen_or(selection.dtypes, {DType::bf16});
  Model sizes;
  for (const Model& model : selection.models) std::ranges::copy(mlps_of(model), std::back_inserter(sizes.layers));
  if (selection.models.empty() && !selection.default_models.empty()) {
    sizes.layers = {info.kind == DeviceKind::cuda ? Layer{.k = 4096, .n = 14336} : Layer{.k = 1024, .n = 3584}};
  }
  selection.models = {sizes};
  return gemm_cases(with_layers_merged(selection), info, recipe_tokens(selection, info));
}

constexpr std::string_view kSqnrOf = "SQNR of ";

/// The tensors that a row's SQNR is measured on.
std::string sqnr_source(const GemmCase& gemm) {
  std::string weights = gemm.w.empty() ? "generated w" : "the file's w";
  if (gemm.layer.real) weights = printable(gemm.layer.real->stored().sample) + ".weight";
  std::ranges::replace(weights, ';', '_');  // which parts a label
  return fmt::format("{} on {}", weights, gemm.x.empty() ? "generated x" : "the file's x");
}

LinearCase case_of(const DeviceInfo& info, const linear::Problem& problem, const GemmCase& gemm) {
  Row row = gemm.row("linear", params(problem));
  row.race = fmt::format("linear/{}/{}/{}", row.race, name_of(problem.layer), problem.fused);
  if (problem.recipe.sparsity == Sparsity::none) row.baseline = "baseline";
  std::vector<Row> rows;
  if (problem.layer == linear::Layer::mlp) {
    add_gemm_rows(rows, gemm, row, linear::mlp_variants(problem.recipe), info, problem,
                  [problem, x = gemm.x](Device& device) { return make_mlp_inputs(device, problem, x); });
  } else {
    add_gemm_rows(rows, gemm, row, linear::variants(problem.recipe), info, problem, [problem, gemm](Device& device) {
      return make_inputs(device, problem, gemm.x, gemm.dense_weights(device));
    });
  }
  LinearCase result{problem, rows.at(0)};
  // Weights that were quantized before lie on a grid, which a recipe can hit far better than it would the originals.
  if (gemm.in_quantized_model && gemm.layer.real) {
    drop_sqnr(result.row);
  } else {
    result.row.note = std::string(kSqnrOf) + sqnr_source(gemm);
  }
  return result;
}

/// Among the layers that were sampled, the one with the least SQNR, or one that has none.
const Result& least_sqnr(const Total& total) {
  const auto sqnr = [](const auto& term) {
    const auto found = term.first->counters.find(kSqnrCounter);
    return found == term.first->counters.end() ? -HUGE_VAL : found->second;
  };
  return *std::ranges::min(total.terms, {}, sqnr).first;
}

std::string text_of(const Section& section, bool rows_shown) {
  if (section.totals.empty()) return fmt::format("\nRecipes on {}\n{}", section.subject, section.gaps);
  Table table({"tokens", "recipe", "sparsity", kTimeHeading, "speed-up", "weights (MB)", "sample SQNR (dB)"});
  std::map<std::string, std::set<std::string>> recipes_by_source;
  for (const Total& total : section.totals) {
    const Result& least = least_sqnr(total);
    table.add({fmt::to_string(total.tokens), total.scheme[0], total.scheme[1], time_cell(total.seconds()),
               ratio_cell(total.baseline_seconds, total.seconds()),
               significant(total.sum([](const Result& result) { return result.counters.at("weight_bytes"); }) / 1e6),
               sqnr_cell(least)});
    if (least.counters.contains(kSqnrCounter)) recipes_by_source[sqnr_source_of(*least.row)].insert(total.scheme[0]);
  }
  if (rows_shown && !section.is_model) table.drop({kTimeHeading, "speed-up"});
  std::string text = "\nRecipes on " + section.subject;
  if (section.is_model) {
    text +=
        fmt::format(": one pass through {:.0f} layers", section.totals.front().sum([](const Result&) { return 1; }));
  }
  text += '\n' + table.text();
  for (const auto& [source, recipes] : recipes_by_source) {
    const std::string which = recipes_by_source.size() > 1 ? fmt::format(" for {}", fmt::join(recipes, ", ")) : "";
    text += fmt::format("  The sample SQNR{} is of {}.\n", which, source);
  }
  return text + section.gaps;
}

std::optional<Entrant> entrant_of(const Row& row, const Model* /*model*/) {
  if (row.family == "moe" && row.rival.empty()) {
    const std::string recipe(row.params.find("recipe"));
    return Entrant{.scheme = {recipe, "none"}, .is_baseline = recipe == "baseline", .experts = recipe + "none"};
  }
  if (row.family != "linear") return std::nullopt;
  const std::string sparsity(row.params.find("sparsity"));
  return Entrant{
      .setting = fmt::format(", {}{}", row.params.find("layer"), row.params.find("fused").empty() ? "" : ", unfused"),
      .scheme = {row.variant, sparsity},
      .is_baseline = row.variant == "baseline" && sparsity == "none",
      .experts = (row.rival.empty() ? row.variant : row.rival) + sparsity};
}

std::string summary(const Selection& selection, const DeviceInfo& info, std::span<const Result> results) {
  if (selection.wants_layers() && !selection.wants_recipes()) return "";  // any rows are a model's own
  std::string text;
  for (const Section& section : sum_up(gemm_models(selection, info), results, entrant_of)) {
    text += text_of(section, selection.rows_shown);
  }
  // A sweep's own table has said so.
  return text.empty() || selection.wants_recipes() ? text : fmt::format("{}{}\n", text, kSqnrCaveat);
}

}  // namespace

std::vector<Recipe> recipes_of(const Selection& selection) {
  std::vector<Recipe> recipes(1);  // the baseline
  for (const Recipe& recipe : selection.recipes.empty() ? default_recipes(selection) : paired_recipes(selection)) {
    const auto same = [&](const Recipe& other) {
      return other.name == recipe.name && other.sparsity == recipe.sparsity;
    };
    if (std::ranges::none_of(recipes, same)) recipes.push_back(recipe);
  }
  return recipes;
}

std::vector<DType> recipe_dtypes(const Selection& selection) {
  const bool all_real = !selection.models.empty() && std::ranges::all_of(selection.models, &Model::is_checkpoint);
  return all_real ? selection.dtypes : chosen_or(selection.dtypes, {DType::bf16});
}

std::vector<std::int64_t> recipe_tokens(const Selection& selection, const DeviceInfo& info) {
  using Counts = std::vector<std::int64_t>;
  if (info.kind == DeviceKind::cuda) return {1, 16, 2048};
  return selection.quick ? Counts{1} : Counts{1, 16};
}

std::string sqnr_source_of(const Row& row) {
  const std::size_t start = row.note.find(kSqnrOf);
  return start == std::string::npos ? "" : row.note.substr(start + kSqnrOf.size());
}

std::string sqnr_cell(const Result& result) {
  if (result.counters.contains(kSqnrCounter)) return fmt::format("{:.1f}", result.counters.at(kSqnrCounter));
  return result.counters.contains(kOverflowsCounter) ? "- (overflow)" : "-";
}

LinearCase linear_case(const DeviceInfo& info, const linear::Problem& problem) {
  return case_of(info, problem, {.layer = {.k = problem.k, .n = problem.n}, .m = problem.m, .dtype = problem.dtype});
}

std::vector<LinearCase> linear_cases(const Selection& selection, const DeviceInfo& info) {
  const double density = selection.block_density.value_or(linear::kDefaultDensity);
  const std::vector<Recipe> recipes = recipes_of(selection);
  std::vector<LinearCase> cases;
  for (const linear::Layer layer : chosen_or(selection.layer_kinds, {linear::Layer::linear})) {
    const bool is_mlp = layer == linear::Layer::mlp;
    for (const GemmCase& gemm : is_mlp ? mlps_of(selection, info) : products_of(selection, info)) {
      for (const bool fused : is_mlp ? std::vector{true, false} : std::vector{true}) {
        for (const Recipe& recipe : recipes) {
          cases.push_back(
              case_of(info, {recipe, gemm.m, gemm.layer.k, gemm.layer.n, gemm.dtype, layer, fused, density}, gemm));
        }
      }
    }
  }
  return cases;
}

Family linear_family() {
  const auto grid = [](const Selection& selection, const DeviceInfo& info) {
    std::vector<Row> rows;
    for (LinearCase& each : linear_cases(selection, info)) rows.push_back(std::move(each.row));
    return rows;
  };
  return {.axes = {.recipes = true}, .rows = grid, .summary = summary};
}

}  // namespace nibblebench::benchmarks
