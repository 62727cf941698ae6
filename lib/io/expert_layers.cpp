#include "nibblebench/io/expert_layers.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cfloat>
#include <map>
#include <set>
#include <string>

#include "nibblebench/io/files.hpp"
#include "nibblebench/io/layer_names.hpp"

namespace nibblebench::io {
namespace {

using Role = ExpertMatrix::Role;

/// "model.layers.3.mlp.experts", of any matrix below it.
std::string_view owner_of(std::string_view name) {
  constexpr std::string_view kExperts = "experts.";
  const std::size_t place = name.rfind(kExperts);
  return place == std::string_view::npos ? parent_of(name) : name.substr(0, place + kExperts.size() - 1);
}

std::optional<Role> role_of(std::string_view module) {
  if (is_one_of(module, {"gate_proj", "gate", "w1"})) return Role::gate;
  if (is_one_of(module, {"up_proj", "up", "w3"})) return Role::up;
  if (is_one_of(module, {"gate_up_proj", "input_linear", "w13"})) return Role::gate_up;
  if (is_one_of(module, {"down_proj", "down", "w2", "output_linear"})) return Role::down;
  return std::nullopt;
}

bool has(const ExpertLayer& layer, Role role) {
  return std::ranges::count(layer.matrices, role, &ExpertMatrix::role) > 0;
}

/// Takes the sizes from a down matrix. Returns why the matrices make no whole layer, or nothing.
std::string measure(ExpertLayer& layer) {
  const bool is_fused = has(layer, Role::gate_up);
  if (!has(layer, Role::down) || is_fused == has(layer, Role::up) || (is_fused && has(layer, Role::gate))) {
    return "its experts do not each have one up and one down matrix";
  }
  const LayerShape down = std::ranges::find(layer.matrices, Role::down, &ExpertMatrix::role)->layer.shape;
  layer.hidden = down.n;
  layer.inner = down.k;
  std::map<Role, std::int64_t> counts;
  std::set<std::pair<Role, std::optional<std::int64_t>>> seen;
  for (const auto& [role, expert, matrix] : layer.matrices) {
    const LayerShape up{layer.hidden, (role == Role::gate_up ? 2 : 1) * layer.inner};
    if (matrix.shape != (role == Role::down ? down : up)) return "the shapes of its experts do not fit together";
    if (!seen.emplace(role, expert).second) return "an expert has two matrices for one product";
    counts[role] += matrix.count;
  }
  if (std::ranges::any_of(counts, [&](const auto& count) { return count.second != layer.routing.experts; })) {
    return fmt::format("some of its {} experts are missing", layer.routing.experts);
  }
  return "";
}

std::string routing_objection(Routing routing) {
  const auto [experts, top_k] = routing;
  if (top_k == 0) return "the config does not say how many experts a token takes";
  return top_k > experts ? fmt::format("a token cannot take {} of {} experts", top_k, experts) : "";
}

float positive_or(const ConfigSection& keys, std::string_view key, float preset) {
  const std::optional<double> value = keys.number(key);
  if (value && !(*value >= FLT_MIN && *value <= FLT_MAX)) keys.reject_key(key, "must be a number above 0");
  return value ? static_cast<float>(*value) : preset;
}

std::string usual_activation(const TextConfig& config) {
  const Block block = config.architecture().block;
  if (block == Block::gemma4) return "gelu_pytorch_tanh";
  if (block == Block::nemotron_h) return "relu2";
  return config.known() ? "silu" : "";
}

/// Returns why no kernel has the layer's activation, or nothing.
std::string read_activation(ExpertLayer& layer, const TextConfig& config) {
  const ConfigSection& keys = config.keys();
  ExpertActivation& activation = layer.activation;
  const bool is_gated = has(layer, Role::gate) || has(layer, Role::gate_up);
  if (config.architecture().model_type == "gpt_oss" && is_gated) {  // whatever its hidden_act says
    activation = {"gpt_oss", positive_or(keys, "swiglu_limit", 7), positive_or(keys, "swiglu_alpha", activation.alpha)};
    return "";
  }
  const std::string_view key =
      keys.spelling({"mlp_hidden_act", "hidden_activation", "hidden_act", "activation_function"});
  const std::string name = keys.is_text(key) || config.known() ? keys.word(key).value_or(usual_activation(config)) : "";
  if (name.empty()) return "the config names no activation";
  if (!config.known()) {
    if (keys.has("swiglu_alpha")) return "the activation that swiglu_alpha belongs to is not known for this type";
    if (keys.has("swiglu_limit") && !keys.is_number("swiglu_limit")) return "its swiglu_limit is not one number";
    if (keys.number("swiglu_limit") > 0) activation.limit = positive_or(keys, "swiglu_limit", activation.limit);
  }
  if (is_gated && is_one_of(name, {"silu", "swish", "swiglu"})) activation.name = "swiglu";
  if (is_gated && name == "gelu") activation.name = "gelu";
  if (is_gated && is_one_of(name, {"gelu_pytorch_tanh", "gelu_new", "gelu_fast"})) activation.name = "gelu_tanh";
  if (!is_gated && name == "relu2") activation.name = "relu2";
  if (!activation.name.empty()) return "";
  return fmt::format("experts do not run with the activation {} {} a gate", in_quotes(name),
                     is_gated ? "on" : "without");
}

bool config_has_biases(const TextConfig& config) {
  if (config.architecture().block == Block::nemotron_h) return config.keys().flag("mlp_bias").value_or(false);
  return config.architecture().model_type == "gpt_oss";
}

}  // namespace

void settle_scheme(ExpertLayer& layer) {
  if (layer.matrices.empty()) return;
  const auto is_quantized = [](const ExpertMatrix& matrix) { return matrix.layer.scheme.quantized(); };
  const auto quantized = std::ranges::find_if(layer.matrices, is_quantized);
  layer.scheme = quantized == layer.matrices.end() ? Scheme() : quantized->layer.scheme;
  for (const ExpertMatrix& matrix : layer.matrices) {
    if (matrix.layer.scheme == layer.scheme) continue;
    layer.scheme.objection = fmt::format("the experts of one layer must share a scheme, but these are {} and {}",
                                         layer.scheme.text(), matrix.layer.scheme.text());
    return;
  }
}

std::vector<ExpertLayer> expert_layers_of(const std::vector<ModelLayer>& matrices, const TextConfig& config,
                                          bool weights_only) {
  std::map<std::string_view, ExpertLayer> by_owner;
  for (const ModelLayer& matrix : matrices) {
    ExpertLayer& layer = by_owner[owner_of(matrix.name)];
    layer.name = owner_of(matrix.name);
    layer.routing = matrix.routing;
    layer.bias = layer.bias || (matrix.sample.empty() ? config_has_biases(config) : matrix.bias);
    if (const std::optional<Role> role = role_of(module_of(matrix.name))) {
      layer.matrices.push_back({*role, expert_of(place_of(matrix.name).inner), matrix});
    } else {
      layer.objection = fmt::format("what an expert does with {} is not known", in_quotes(module_of(matrix.name)));
    }
  }
  std::vector<ExpertLayer> layers;
  for (auto& [owner, layer] : by_owner) {
    if (layer.objection.empty()) layer.objection = measure(layer);
    if (layer.objection.empty() && !weights_only) layer.objection = routing_objection(layer.routing);
    if (layer.objection.empty()) {
      const std::string objection = read_activation(layer, config);  // it also gives the order of gate and up rows
      if (!weights_only) layer.objection = objection;
    }
    settle_scheme(layer);
    layers.push_back(std::move(layer));
  }
  return layers;
}

}  // namespace nibblebench::io
