#include "nibblebench/benchmarks/families/moe.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <map>
#include <memory>
#include <utility>

#include "nibblebench/benchmarks/cli/lines.hpp"
#include "nibblebench/benchmarks/cli/table.hpp"
#include "nibblebench/benchmarks/families.hpp"
#include "nibblebench/benchmarks/families/gemm.hpp"
#include "nibblebench/benchmarks/families/int4_recipes.hpp"
#include "nibblebench/benchmarks/families/linear.hpp"
#include "nibblebench/benchmarks/families/stored.hpp"
#include "nibblebench/quantize/quantize.hpp"

namespace nibblebench::benchmarks {
namespace {

using io::ExpertLayer;
using linear::Recipe;

constexpr std::int64_t kSmallTokens = 16;

/// What a row does with a layer's weights.
struct Choice {
  Recipe recipe;
  bool is_own = false;  ///< The scheme of the model's config or checkpoint.
};

/// Gives nothing for a layer that has no row of this kind.
using Chooser = std::function<std::optional<Choice>(const ExpertLayer&)>;

/// Where a row runs.
struct Setting {
  std::shared_ptr<const Model> model;
  DType dtype = DType::bf16;
  std::int64_t m = 1;
  moe::Routing routing = moe::Routing::uniform;
};

/// Without --model, the default grid and --routing have one small layer.
std::vector<Model> models_of(const Selection& selection) {
  if (!selection.models.empty()) return selection.models;
  if (selection.input || (!selection.empty() && selection.routings.empty())) return {};
  const ExpertLayer small{.hidden = 1024, .inner = 512, .routing = {16, 2}, .activation = {"swiglu"}};
  return {{.experts = {small}, .dtype = DType::bf16}};
}

Choice own_scheme_of(const ExpertLayer& layer, bool is_stored) {
  const io::Scheme& scheme = layer.scheme;
  if (!scheme.is_w4a16()) return {recipe_of(scheme, is_stored ? &layer.matrices.front().layer : nullptr), true};
  Recipe recipe = int4_recipe(scheme.group, scheme.zero_point);
  if (is_stored) recipe.weights = quant::int4_format(scheme.group, scheme.zero_point);
  return {recipe, true};
}

/// 4-bit experts as the model's w4a16 rows have them: a flag's value, or else the layer's own.
void add_int4_choosers(std::vector<Chooser>& choosers, const Selection& selection, const Model& model) {
  for (const std::optional<ZeroPoint> zeros : each_or_unset(selection.zeros)) {
    for (const std::optional<std::int64_t> group : each_or_unset(selection.groups)) {
      choosers.emplace_back([zeros, group, only_quantized = model.is_quantized()](const ExpertLayer& layer) {
        const bool has_own = layer.scheme.is_w4a16() && !layer.scheme.refusal();
        const w4a16::Problem usual;
        const Choice choice{int4_recipe(group.value_or(has_own ? layer.scheme.group : usual.group),
                                        zeros.value_or(has_own ? layer.scheme.zero_point : usual.zero_point))};
        return only_quantized && !layer.scheme.quantized() ? std::nullopt : std::optional(choice);
      });
    }
  }
}

std::vector<Chooser> choosers_of(const Selection& selection, const Model& model) {
  std::vector<Chooser> choosers;
  for (const Recipe& recipe : selection.wants_recipes() ? recipes_of(selection) : std::vector<Recipe>(1)) {
    if (recipe.sparsity == linear::Sparsity::none) choosers.emplace_back([recipe](auto&) { return Choice{recipe}; });
  }
  if (selection.wants_recipes()) return choosers;
  if (model.is_quantized() && !selection.replaces_scheme_of(model)) {
    choosers.emplace_back([is_stored = model.is_checkpoint](const ExpertLayer& layer) {
      return layer.scheme.quantized() ? std::optional(own_scheme_of(layer, is_stored)) : std::nullopt;
    });
  } else if (!model.is_checkpoint || !model.layers.empty() || selection.has_int4_flags()) {
    // Unasked, real experts are quantized only to complete the total of other layers.
    add_int4_choosers(choosers, selection, model);
  }
  return choosers;
}

/// A checkpoint's experts on the device, as they are stored or else dequantized.
moe::ExpertSource stored_experts(Device& device, const io::Checkpoint& checkpoint, const io::ExpertLayer& layer,
                                 DType dtype, bool as_stored) {
  const bool is_int4 = as_stored && layer.scheme.is_w4a16();
  return [&device, read = checkpoint.read(layer, dtype), dtype, as_stored, is_int4](std::int64_t expert) {
    const auto upload = [&](const io::LayerWeights& matrix) -> quant::Quantized {
      if (matrix.stored.codes.empty()) return {.dtype = dtype, .codes = device.upload(matrix.dense)};
      quant::Quantized stored =
          quant::upload(device, view_of(is_int4 ? quant::as_quantized(matrix.int4()) : matrix.stored));
      if (as_stored) return stored;
      return {.dtype = dtype,
              .codes = quant::dequantize(device, view_of(stored), quant::Rounding::once, 0, stored.n())};
    };
    const auto [gate, up, down] = read(expert);
    return moe::Expert{upload(gate),           upload(up),
                       upload(down),           device.upload(gate.bias),
                       device.upload(up.bias), device.upload(down.bias)};
  };
}

Refusal refusal_of(const io::Scheme& scheme) {
  if (scheme.actorder) return "experts do not run with activation order";
  return scheme.refusal();
}

MoeCase case_of(const Selection& selection, const DeviceInfo& info, const Setting& setting, const ExpertLayer& layer,
                const Choice& choice) {
  const moe::Problem problem{choice.recipe,
                             setting.m,
                             layer.hidden,
                             layer.inner,
                             layer.routing.experts,
                             layer.routing.top_k,
                             setting.dtype,
                             gating_of(layer.activation),
                             layer.bias,
                             setting.routing};
  const Model& model = *setting.model;
  const UserTensors input = selection.input.value_or(UserTensors());
  const GemmCase gemm{model.name,
                      {layer.hidden, layer.inner, layer.count},
                      setting.m,
                      setting.dtype,
                      model.name.empty() ? 1 : selection.ranks.value_or(1),
                      input.x};
  const bool as_stored = choice.is_own && model.is_checkpoint;
  Row row = gemm.row("moe", params(problem), as_stored ? name_of(layer.scheme.format) : "");
  row.race = fmt::format("moe/{}/{}/{}", row.race, name_of(setting.routing), layer.bias);
  if (choice.recipe.name == "baseline") row.baseline = "auto";
  if (choice.is_own && layer.scheme.runs_weight_only()) row.note = kWeightOnlyNote;

  const std::shared_ptr<const ExpertLayer> kept(setting.model, &layer);
  std::vector<Row> rows;
  add_rows(rows, row, moe::variants(), info, problem,
           [problem, input, kept, as_stored, checkpoint = model.checkpoint](Device& device) {
             const moe::ExpertSource experts =
                 checkpoint ? stored_experts(device, *checkpoint, *kept, problem.dtype, as_stored) : nullptr;
             return make_inputs(device, problem, input.x, experts, {input.topk_ids, input.topk_weights});
           });
  MoeCase result{problem, rows.at(0)};
  if (const Refusal refusal = choice.is_own ? refusal_of(layer.scheme) : std::nullopt) result.row.refusal = refusal;
  if (selection.input || model.is_checkpoint) count_overflows(result.row);
  return result;
}

/// Layers that give the same row are counted together.
void add_cases(std::vector<MoeCase>& cases, const Selection& selection, const DeviceInfo& info,
               const Setting& setting) {
  std::vector<MoeCase> own;
  for (const Chooser& choose : choosers_of(selection, *setting.model)) {
    const std::size_t first = own.size();
    for (const ExpertLayer& layer : setting.model->experts) {
      const std::optional<Choice> choice = selection.runs(layer) ? choose(layer) : std::nullopt;
      if (!choice) continue;
      MoeCase added = case_of(selection, info, setting, layer, *choice);
      const std::span earlier = std::span(own).subspan(first);
      const auto same =
          std::ranges::find(earlier, added.row.params.pairs(), [](auto& each) { return each.row.params.pairs(); });
      if (same == earlier.end()) {
        own.push_back(std::move(added));
      } else {
        same->row.layer_count += added.row.layer_count;
        if (added.row.refusal) same->row.refusal = added.row.refusal;
      }
    }
  }
  std::ranges::stable_sort(own, {}, [](const MoeCase& each) { return each.row.race; });
  std::ranges::move(own, std::back_inserter(cases));
}

/// A terminal's table and a sweep's own have all of it.
std::string summary(const Selection& selection, const DeviceInfo& /*info*/, std::span<const Result> results) {
  if (selection.rows_shown || selection.wants_recipes()) return "";
  std::map<std::string, Table> tables;
  const Table empty({"tokens", "hidden", "inner", "recipe", kTimeHeading, "speed-up", "active experts"});
  for (const Line& line : lines_of(results, "moe", {"m", "hidden", "inner", "model", "dtype", "routing", "bias"})) {
    const std::string& model = line.values[3];
    const std::string title = fmt::format("One routed layer{}{}, {}, {} routing", model.empty() ? "" : " of ", model,
                                          line.values[4], line.values[5]);
    for (const Result* result : line.results) {
      if (!result->row->rival.empty()) continue;
      tables.try_emplace(title, empty)
          .first->second.add({line.values[0], line.values[1], line.values[2],
                              std::string(result->row->params.find("recipe")), time_cell(result->seconds),
                              ratio_cell(line.seconds("auto", "recipe", "baseline"), result->seconds),
                              fmt::format("{:.0f}", result->counters.at("active_experts"))});
    }
  }
  std::string text;
  for (const auto& [title, table] : tables) text += fmt::format("\n{}\n{}", title, table.text());
  return text;
}

}  // namespace

Gating gating_of(const io::ExpertActivation& activation) {
  using enum Gating::Kind;
  for (const Gating::Kind kind : {swiglu, gelu, gelu_tanh, gpt_oss, relu2}) {
    if (name_of(kind) == activation.name) return {kind, activation.limit, activation.alpha};
  }
  throw InputError(fmt::format("experts do not run with the activation {}", activation.name));
}

std::vector<MoeCase> moe_cases(const Selection& selection, const DeviceInfo& info) {
  if (selection.layer_kinds == std::vector{linear::Layer::mlp}) return {};
  const bool of_recipes = selection.wants_recipes();
  std::vector<std::int64_t> tokens = of_recipes ? recipe_tokens(selection, info) : default_tokens(selection, info);
  if (selection.models.empty()) tokens = {kSmallTokens};
  std::vector<MoeCase> cases;
  for (Model& each : models_of(selection)) {
    const auto model = std::make_shared<const Model>(std::move(each));
    for (const DType dtype : chosen_or(of_recipes ? recipe_dtypes(selection) : selection.dtypes, {model->dtype})) {
      for (const moe::Routing routing : chosen_or(selection.routings, {moe::Routing::uniform})) {
        for (const std::int64_t m : chosen_or(selection.tokens, tokens)) {
          add_cases(cases, selection, info, {model, dtype, m, routing});
        }
      }
    }
  }
  return cases;
}

Family moe_family() {
  const auto grid = [](const Selection& selection, const DeviceInfo& info) {
    std::vector<Row> rows;
    for (MoeCase& each : moe_cases(selection, info)) rows.push_back(std::move(each.row));
    return rows;
  };
  return {.axes = {.layers = true, .routing = true}, .rows = grid, .summary = summary};
}

}  // namespace nibblebench::benchmarks
