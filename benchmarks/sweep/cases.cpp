#include "nibblebench/benchmarks/sweep/cases.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <optional>
#include <set>
#include <tuple>
#include <utility>

#include "nibblebench/benchmarks/cli/help.hpp"
#include "nibblebench/io/files.hpp"
#include "nibblebench/io/limits.hpp"

namespace nibblebench::benchmarks {
namespace {

using linear::Recipe;
using linear::Sparsity;

/// Gives the parser's error its place in the file.
template <class Parse>
auto parse_all(const io::SweepFile& file, const std::vector<io::Located>& words, Parse parse) {
  std::vector<decltype(parse(""))> values;
  for (const io::Located& word : words) {
    try {
      values.push_back(parse(word.text));
    } catch (const InputError& error) {
      io::reject(file.path, word.line, error.what());
    }
  }
  return values;
}

bool is_tried_with_two_of_four(const std::string& recipe) {
  return recipe == "baseline" || recipe.starts_with("marlin") || recipe.starts_with("int8dq") ||
         recipe.starts_with("float8dq");
}

/// torchao's set of pairs, in the file's order after the baseline.
std::vector<Recipe> pairs_of(const io::SweepFile& file, const Selection& selection) {
  const std::vector<Recipe> recipes = chosen_or(selection.recipes, parse_all(file, file.recipes, read_recipe));
  std::vector<Recipe> pairs;
  std::set<std::pair<std::string, Sparsity>> seen;
  const auto add = [&](const std::string& recipe, Sparsity sparsity) {
    if (seen.emplace(recipe, sparsity).second) pairs.push_back(linear::parse_recipe(recipe, sparsity));
  };
  add("baseline", Sparsity::none);
  for (const Recipe& recipe : recipes) add(recipe.name, Sparsity::none);
  for (const Sparsity sparsity :
       chosen_or(selection.sparsities, parse_all(file, file.sparsities, linear::parse_sparsity))) {
    if (sparsity == Sparsity::block) add("baseline", sparsity);
    for (const Recipe& recipe : recipes) {
      if (sparsity == Sparsity::two_of_four && is_tried_with_two_of_four(recipe.name)) add(recipe.name, sparsity);
    }
  }
  return pairs;
}

/// The entry's, unless --shape or --tokens replaces them.
std::vector<io::ProductShape> shapes_of(const io::SweepEntry& entry, const Selection& selection) {
  if (selection.shapes.empty() && selection.tokens.empty()) return entry.shapes;
  std::vector<io::ProductShape> shapes;
  std::set<std::tuple<std::int64_t, std::int64_t, std::int64_t>> seen;
  const auto add = [&](const std::vector<std::int64_t>& tokens, std::int64_t k, std::int64_t n) {
    for (const std::int64_t m : tokens) {
      if (seen.emplace(m, k, n).second) shapes.push_back({m, k, n});
    }
  };
  for (const Shape& shape : selection.shapes) add(selection.tokens_of(shape), shape.k, shape.n.value_or(0));
  if (selection.shapes.empty()) {
    for (const io::ProductShape& shape : entry.shapes) add(selection.tokens, shape.k, shape.n);
  }
  return shapes;
}

std::vector<std::string> model_types_of(const io::SweepEntry& entry, const Selection& selection) {
  std::vector<std::string> types;
  for (const linear::Layer layer : selection.layer_kinds) types.emplace_back(name_of(layer));
  return chosen_or(types, {entry.model_type});
}

/// torchao's, for a case whose entry has no name.
std::string default_name(const SweepCase& sweep_case) {
  const linear::Problem& problem = sweep_case.problem;
  return fmt::format("benchmark_{}_{}_m{}_k{}_n{}{}", problem.recipe.name, sweep_case.model_type, problem.m, problem.k,
                     problem.n, sweep_case.compile_mode.empty() ? "" : "_compile");
}

/// The row keeps a name of its own, so that the report and the filter can tell it from a layer that runs.
void refuse_model_type(Row& row, const std::string& model_type) {
  Params params;
  for (const auto& [key, value] : row.params.pairs()) params.add(key, key == "layer" ? model_type : value);
  row.params = params;
  row.refusal = fmt::format("the model type {} is not supported, only single layers are", model_type);
}

SweepCase case_of(const io::SweepEntry& entry, const std::string& model_type, linear::Problem problem,
                  const DeviceInfo& device, Device* host) {
  const bool is_layer = model_type != "transformer_block";
  const DeviceInfo& info = host != nullptr ? host->info() : device;
  if (is_layer) problem.layer = linear::parse_layer(model_type);
  problem.fused = !entry.compile_mode.empty();
  SweepCase sweep_case{entry.name,
                       problem,
                       model_type,
                       entry.compile_mode,
                       info.kind,
                       entry.memory_profiler,
                       linear_case(info, problem).row};
  if (entry.name.empty()) sweep_case.name = default_name(sweep_case);
  Row& row = sweep_case.row;
  row.host = host;
  row.eager = entry.compile_mode.empty() || entry.compile_mode.ends_with("no-cudagraphs");
  row.tune = entry.compile_mode.starts_with("max-autotune");
  row.race += fmt::format("/{}/{}/{}", name_of(info.kind), row.eager, model_type);
  if (!is_layer) refuse_model_type(row, model_type);
  return sweep_case;
}

void warn_of_entry(const io::SweepFile& file, const io::SweepEntry& entry, bool falls_back, io::Notes& warnings) {
  const auto warn = [&](std::string_view message) {
    warnings.push_back(fmt::format("{}:{}: {}", file.path.string(), entry.line, message));
  };
  if (falls_back)
    warn(fmt::format("the device {} is not available, so this entry falls back to the cpu", entry.device));
  if (entry.profiler) warn("enable_profiler is unsupported, so this entry runs without a profile");
}

std::vector<SweepCase> cases_of_file(const io::SweepFile& file, const Options& options, const DeviceInfo& device,
                                     Device* host, io::Notes& warnings) {
  const Selection& selection = options.selection;
  const std::vector<Recipe> pairs = pairs_of(file, selection);
  const double density = selection.block_density.value_or(linear::kDefaultDensity);
  std::vector<SweepCase> cases;
  for (const io::SweepEntry& entry : file.entries) {
    const bool gets_its_gpu = entry.device == "cuda" && device.kind == DeviceKind::cuda;
    warn_of_entry(file, entry, !options.device.named && entry.device != "cpu" && !gets_its_gpu, warnings);
    const std::vector<std::string> model_types = model_types_of(entry, selection);
    const std::vector<DType> dtypes = chosen_or(selection.dtypes, {entry.dtype});
    const std::vector<io::ProductShape> shapes = shapes_of(entry, selection);
    if (cases.size() + model_types.size() * dtypes.size() * shapes.size() * pairs.size() > io::kMaxSweepCases) {
      io::reject(file.path, entry.line,
                 fmt::format("the file has more cases than the limit of {}", io::kMaxSweepCases));
    }
    for (const std::string& model_type : model_types) {
      for (const DType dtype : dtypes) {
        for (const auto& [m, k, n] : shapes) {
          for (const Recipe& recipe : pairs) {
            const linear::Problem problem{.recipe = recipe, .m = m, .k = k, .n = n, .dtype = dtype, .density = density};
            cases.push_back(case_of(entry, model_type, problem, device, gets_its_gpu ? nullptr : host));
          }
        }
      }
    }
  }
  return cases;
}

std::vector<SweepCase> cases_of_flags(const Options& options, const DeviceInfo& device) {
  std::vector<SweepCase> cases;
  std::set<std::string> names;
  const auto add = [&](const linear::Problem& problem, const Row& row, const std::optional<moe::Problem>& routed) {
    if (!names.insert(name_of(row, device, options.method)).second) return;
    SweepCase& sweep_case = cases.emplace_back(SweepCase{
        .name = std::string(row.params.find("model")),
        .problem = problem,
        .model_type = routed ? fmt::format("moe_{}", name_of(routed->routing)) : std::string(name_of(problem.layer)),
        .compile_mode = problem.fused ? (options.tuning.tune ? "max-autotune" : "default") : "",
        .device = device.kind,
        .row = row,
        .routed = routed});
    if (sweep_case.name.empty()) sweep_case.name = default_name(sweep_case);
  };
  for (const auto& [problem, row] : linear_cases(options.selection, device)) add(problem, row, std::nullopt);
  for (const auto& [problem, row] : moe_cases(options.selection, device)) {
    add({problem.recipe, problem.m, problem.hidden, problem.inner, problem.dtype}, row, problem);
  }
  if (cases.empty()) throw InputError("recipes need a layer: a tensor \"w\" in --input, a model or a shape of MxKxN");
  return cases;
}

/// A plugin's case follows ours. Reports name a case by its recipe, so that takes the plugin's name too.
std::vector<SweepCase> with_plugins(const std::vector<SweepCase>& ours, const Options& options,
                                    const DeviceInfo& device) {
  std::vector<SweepCase> cases;
  for (const SweepCase& own : ours) {
    cases.push_back(own);
    for (Row& row : rows_beside(own.row, options.plugins, device)) {
      SweepCase& added = cases.emplace_back(own);
      added.problem.recipe.name = own.routed ? fmt::format("{}-{}", row.variant, own.problem.recipe.name) : row.variant;
      if (own.name == default_name(own)) added.name = default_name(added);
      added.wants_peak_bytes = false;  // it allocates memory of its own
      added.row = std::move(row);
    }
  }
  return cases;
}

}  // namespace

DeviceChoice device_of(const io::SweepFile& file, DeviceChoice flags) {
  if (flags.named) return flags;
  std::optional<int> ordinal;
  for (const io::SweepEntry& entry : file.entries) {
    if (entry.device != "cuda") continue;
    if (ordinal.value_or(entry.ordinal) != entry.ordinal) {
      io::reject(file.path, entry.line,
                 fmt::format(
                     "this entry names cuda:{} and an earlier one cuda:{}, but a run uses one GPU; --device chooses it",
                     entry.ordinal, ordinal.value_or(0)));
    }
    ordinal = entry.ordinal;
  }
  flags.kind = ordinal ? std::nullopt : std::optional(DeviceKind::cpu);
  flags.ordinal = ordinal.value_or(0);
  return flags;
}

std::vector<SweepCase> sweep_cases(const Options& options, const DeviceInfo& device, Device* host,
                                   io::Notes& warnings) {
  const std::optional<io::SweepFile>& file = options.selection.sweep_file;
  return with_plugins(file ? cases_of_file(*file, options, device, host, warnings) : cases_of_flags(options, device),
                      options, device);
}

}  // namespace nibblebench::benchmarks
