#include "nibblebench/io/layer_names.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <initializer_list>

#include "nibblebench/core/errors.hpp"
#include "nibblebench/io/files.hpp"
#include "nibblebench/io/model_config.hpp"

namespace nibblebench::io {
namespace {

using Names = std::initializer_list<std::string_view>;

/// "q_proj" of "model.layers.0.self_attn.q_proj".
std::string_view module_of(std::string_view layer) { return layer.substr(layer.rfind('.') + 1); }

bool is_one_of(std::string_view name, Names names) { return std::ranges::find(names, name) != names.end(); }

bool mentions(std::string_view name, Names parts) {
  return std::ranges::any_of(parts, [&](std::string_view part) { return name.find(part) != std::string_view::npos; });
}

}  // namespace

bool is_output_head(std::string_view layer) {
  return mentions(layer, {"lm_head"}) || layer == "output" ||
         is_one_of(module_of(layer), {"embed_out", "output_layer"});
}

bool is_usually_quantized(std::string_view layer, const ConfigSection& config) {
  const std::string_view module = module_of(layer);
  const bool embedding =
      mentions(module, {"embed"}) || is_one_of(module, {"wte", "wpe", "shared", "relative_attention_bias"});
  const bool router = mentions(layer, {".router"}) || is_one_of(module, {"gate", "shared_expert_gate"});
  const bool other_tower =
      config.has("vision_config") && mentions(layer, {"vision", "visual", "audio", "multi_modal_projector"});
  return !embedding && !router && !other_tower;
}

bool is_stored_transposed(std::string_view layer, const ConfigSection& config) {
  return is_one_of(module_of(layer), {"c_attn", "q_attn", "c_proj", "c_fc"}) &&
         is_one_of(config.word("model_type").value_or(""), {"gpt2", "openai-gpt", "imagegpt"});
}

LinearLayer split_by_name(const std::string& layer, std::int64_t k, std::int64_t n, const ConfigSection& config) {
  using Unit = Stretch::Unit;
  const std::string_view module = module_of(layer);
  const auto size_of_each = [&](std::int64_t extent, std::int64_t units) {
    if (extent % units != 0) {
      throw InputError(fmt::format("layer {} has {} channels, which do not make the {} equal parts that {} implies",
                                   in_quotes(layer), extent, units, config.file().string()));
    }
    return extent / units;
  };
  const auto cut = [&](Split split, Unit unit, std::int64_t units) {
    const bool inputs = split == Split::inputs;
    return LinearLayer{layer, split, inputs ? n : k, {{unit, units, size_of_each(inputs ? k : n, units)}}};
  };

  if (is_one_of(module, {"gate_proj", "up_proj", "w1", "w3", "fc1", "c_fc", "fc_in", "dense_h_to_4h"})) {
    return cut(Split::outputs, Unit::channel, n);
  }
  if (module == "gate_up_proj") return cut(Split::outputs, Unit::channel, size_of_each(n, 2));
  if (is_one_of(module, {"down_proj", "w2", "fc2", "c_proj", "fc_out", "dense_4h_to_h"})) {
    return cut(Split::inputs, Unit::channel, k);
  }
  if (is_one_of(module, {"q_a_proj", "kv_a_proj_with_mqa", "gate", "shared_expert_gate"})) {
    return cut(Split::none, Unit::channel, n);
  }
  if (is_one_of(module, {"q_proj", "q_b_proj", "kv_b_proj"})) {
    return cut(Split::outputs, Unit::head, attention_of(config).heads);
  }
  if (is_one_of(module, {"k_proj", "v_proj"})) return cut(Split::outputs, Unit::kv_head, attention_of(config).kv_heads);
  if (is_one_of(module, {"o_proj", "out_proj", "dense"})) {
    return cut(Split::inputs, Unit::head, attention_of(config).heads);
  }
  if (is_one_of(module, {"qkv_proj", "query_key_value", "c_attn"})) {
    Attention attention = attention_of(config);
    attention.head_dim = size_of_each(n, attention.heads + 2 * attention.kv_heads);
    return {layer, Split::outputs, k, {attention.queries(), attention.keys_and_values()}};
  }
  throw InputError(fmt::format("how tensor-parallel ranks share a layer named {} is not known", in_quotes(layer)));
}

}  // namespace nibblebench::io
