// The family's side of Layer::mlp.
#include "nibblebench/dense/arguments.hpp"
#include "nibblebench/linear/check.hpp"
#include "nibblebench/linear/family.hpp"

namespace nibblebench::linear {
namespace {

Arguments arguments_of(Views views) {
  return {.x = views[0], .weights = views[1], .y = views[2], .workspace = views[3]};
}

}  // namespace

MlpInputs make_mlp_inputs(Device& device, const Problem& problem, ConstView x) {
  validate(problem);
  const DType dtype = problem.dtype;
  const auto matrix = [&](std::int64_t n, std::int64_t k, std::uint64_t seed) {
    return device.random(dtype, n, k, seed, dense::weight_distribution(k));
  };
  MlpInputs inputs{make_inputs(device, {.m = problem.m, .k = problem.k, .n = 1, .dtype = dtype}, x).x,
                   matrix(problem.n, problem.k, 11), matrix(problem.n, problem.k, 12),
                   matrix(problem.k, problem.n, 13)};
  const auto compressed = [&](const Tensor& w) { return compress(device, w, problem.recipe, problem.density); };
  inputs.weights = {compressed(inputs.gate), compressed(inputs.up), compressed(inputs.down),
                    device.random(dtype, 1, problem.k, 14, {.mean = 1, .deviation = 0.1F})};
  return inputs;
}

std::vector<MlpVariant> mlp_variants(const Recipe& recipe) {
  const auto prepare_inputs = [](Device& device, const Problem& problem, const MlpInputs& inputs,
                                 const Config& config) { return prepare_mlp(device, problem, inputs.weights, config); };
  std::vector<MlpVariant> all;
  for (const Variant& each : variants(recipe))
    all.push_back({each.name, each.device, refusal, configs, prepare_inputs});
  return all;
}

Workload make_workload(Device& device, const MlpVariant& variant, const Problem& problem, const MlpInputs& inputs,
                       const Config& config) {
  const PreparedMlp prepared = variant.prepare(device, problem, inputs, config);
  const double share = kept_share(problem, inputs.weights.gate);
  Workload workload{
      .work = work(problem, share), .label = prepared.config, .multiplied_share = share, .note = prepared.fallback};
  workload.operands = {
      {"x", Role::input, inputs.x},
      {"weights", Role::input, prepared.weights},
      {"y", Role::output, shape_only(problem.dtype, problem.m, problem.k)},
      {"workspace", Role::scratch, shape_only(DType::u8, 1, static_cast<std::int64_t>(prepared.workspace_bytes))}};
  workload.launch = [launch = prepared.launch](Views views, Stream stream) { launch(arguments_of(views), stream); };
  workload.check = [=, &device](Views views) {
    return check_mlp(device, problem, inputs.weights, prepared, arguments_of(views));
  };
  workload.redrawable = {{"x", {}}};
  workload.saved = [=, &device](Views views) {
    const Mlp& mlp = inputs.weights;
    const auto values = [&](const Quantized& w) {
      return device.download(dequantize(device, view_of(w), Rounding::none, 0, w.n()));
    };
    return NamedTensors{{"x", device.download(inputs.x)},   {"norm_weight", device.download(mlp.norm_weight)},
                        {"gate_dequant", values(mlp.gate)}, {"up_dequant", values(mlp.up)},
                        {"down_dequant", values(mlp.down)}, {"y", device.download(arguments_of(views).y)}};
  };
  workload.saved_shapes = {{"norm_weight", {problem.k}}};
  workload.counters = {{"weight_bytes", static_cast<double>(prepared.weights.bytes())}};
  workload.result_counters = [=, &device](Views views) {
    return std::map<std::string, double>{{"sqnr_db", sqnr_db(device, problem, inputs, arguments_of(views).y)}};
  };
  return workload;
}

}  // namespace nibblebench::linear
