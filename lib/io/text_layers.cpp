#include "nibblebench/io/text_layers.hpp"

#include <algorithm>
#include <map>
#include <set>
#include <string>
#include <tuple>

namespace nibblebench::io {
namespace {

class Finder {
 public:
  Finder(const Shards& shards, const TextConfig& config, std::int64_t blocks)
      : shards_(&shards),
        vocabulary_(config.stated({"vocab_size"})),
        has_two_stacks_(config.keys().flag("is_encoder_decoder").value_or(false)),
        blocks_(has_two_stacks_ ? 0 : blocks) {
    const std::int64_t experts = config.routing().experts;
    for (const auto& [tensor, file] : shards.tensors()) {
      if (const auto layer = layer_of(tensor, file->shape(tensor), experts)) layers_.emplace(tensor, *layer);
    }
    for (const auto& [tensor, layer] : layers_) names_.insert(layer.name);
    choose_stack(config.stated_hidden());
  }

  TextLayers sort_out(Tally& tally) const {
    TextLayers text{stack_};
    for (const auto& [tensor, file] : shards_->tensors()) {
      const auto layer = layers_.find(tensor);
      if (layer == layers_.end()) {
        if (file->shape(tensor).size() >= 2 && !belongs_to_a_layer(tensor)) tally.leave_out(other_matrix(tensor));
      } else if (const char* reason = reason_for(layer->second.name, file->shape(tensor))) {
        tally.leave_out({std::string(layer->second.name), reason});
      } else {
        text.layers.push_back(layer->second);
      }
    }
    // An index may list a tied head that no shard holds.
    for (const std::string& tensor : shards_->absent()) {
      const std::string_view name = parent_of(tensor);
      const char* reason = reason_for(name, {});
      if (reason == nullptr) shards_->reject_absent(tensor);
      tally.leave_out({std::string(name), reason});
    }
    std::ranges::stable_sort(text.layers, {}, [](const FoundLayer& layer) { return layer.place.block; });
    return text;
  }

 private:
  [[nodiscard]] const Shape& shape_of(std::string_view tensor) const { return shards_->file_of(tensor).shape(tensor); }

  /// The text model's blocks are named as such, or have its hidden size, or else are the largest.
  void choose_stack(std::int64_t hidden) {
    std::map<std::string_view, std::tuple<bool, bool, double>> merits;
    for (const auto& [tensor, layer] : layers_) {
      if (!layer.place.block || layer.place.inner.empty() || reason_in_name(layer.name) != nullptr) continue;
      auto& [is_named, has_hidden_size, size] = merits[layer.place.stack];
      const SafetensorsFile::Entry& entry = shards_->file_of(tensor).entries().find(tensor)->second;
      is_named = mentions(layer.place.stack, {"language_model", "text_model"});
      has_hidden_size = has_hidden_size || std::ranges::count(entry.shape, hidden) > 0;
      size += static_cast<double>(entry.end - entry.begin);
    }
    has_stack_ = !merits.empty();
    if (has_stack_) stack_ = std::ranges::max_element(merits, {}, [](const auto& each) { return each.second; })->first;
  }

  [[nodiscard]] const char* reason_for(std::string_view name, const Shape& shape) const {
    const Place place = place_of(name);
    const bool in_text_blocks = has_stack_ && place.block && place.stack == stack_;
    if (in_text_blocks && blocks_ > 0 && *place.block >= blocks_) return kDraft;
    // Where an MLP's layers are named gate, up and down, its gate is no router.
    const bool is_mlp_gate = module_of(name) == "gate" && names_.contains(std::string(parent_of(name)) + ".up");
    if (const char* reason = reason_in_name(is_mlp_gate ? parent_of(name) : name)) return reason;
    if (in_text_blocks || !has_stack_) return nullptr;
    if (!place.block && vocabulary_ > 0 && std::ranges::count(shape, vocabulary_) > 0) {
      return "as large as the vocabulary, so an embedding or an output head";
    }
    // The mixer that joins the last block's residual streams has several layers.
    const std::string_view module = mentions(parent_of(name), {"hyper_connection"}) ? parent_of(name) : name;
    const bool beside_the_blocks = parent_of(place.block ? place.stack : module) == parent_of(stack_);
    return beside_the_blocks || (has_two_stacks_ && place.block) ? nullptr : kOtherTower;
  }

  /// Its scales, zeros or bias. Stacked experts have theirs as "down_proj_bias".
  [[nodiscard]] bool belongs_to_a_layer(std::string_view tensor) const {
    const std::size_t suffix = std::min(tensor.rfind("_scale"), tensor.rfind("_bias"));
    return names_.contains(parent_of(tensor)) ||
           (suffix != std::string_view::npos && names_.contains(tensor.substr(0, suffix)));
  }

  [[nodiscard]] LeftOut other_matrix(std::string_view tensor) const {
    const Shape& shape = shape_of(tensor);
    const std::string_view name = tensor.ends_with(".weight") ? parent_of(tensor) : tensor;
    if (const char* reason = reason_for(name, shape)) return {std::string(name), reason};
    const bool may_multiply = shape.size() == 2 && std::ranges::min(shape) > 1 && place_of(name).block &&
                              module_of(name) != "D" && !mentions(module_of(parent_of(name)), {"norm"}) &&
                              !mentions(module_of(name), {"bias", "A_log", "time_", "freq", "mask", "sin", "cos"});
    if (!may_multiply) return {std::string(name), kNotLinear};
    return {std::string(name), "a matrix in a block that is not stored as a linear layer, but may be one", true};
  }

  const Shards* shards_;
  std::int64_t vocabulary_;
  bool has_two_stacks_;
  std::int64_t blocks_;
  std::map<std::string_view, FoundLayer> layers_;  ///< By tensor, of all towers.
  std::set<std::string_view, std::less<>> names_;
  bool has_stack_ = false;
  std::string_view stack_;
};

}  // namespace

std::optional<FoundLayer> layer_of(std::string_view tensor, const Shape& shape, std::int64_t experts) {
  FoundLayer layer{.name = tensor, .tensor = tensor};
  for (const std::string_view suffix : {".weight", ".qweight", ".weight_packed", "_blocks"}) {
    if (tensor.ends_with(suffix)) layer.name.remove_suffix(suffix.size());
  }
  layer.place = place_of(layer.name);
  const std::size_t axes = shape.size() - (tensor.ends_with("_blocks") ? 1 : 0);
  const bool has_suffix = layer.name != tensor;
  const std::string_view module = module_of(layer.name);
  const bool holds_weights = has_suffix || !mentions(module, {"scale", "bias", "zero", "g_idx"});
  if (axes == 3 && holds_weights && !mentions(module, {"conv"}) &&
      (mentions(layer.place.inner, {"experts", "moe"}) || (experts > 1 && shape[0] == experts))) {
    layer.stacked = shape[0];
  }
  const bool is_packed = has_suffix && !tensor.ends_with(".weight") && !tensor.ends_with("_blocks");
  return layer.stacked > 0 || is_packed || (has_suffix && axes == 2) ? std::optional(layer) : std::nullopt;
}

TextLayers find_text_layers(const Shards& shards, const TextConfig& config, std::int64_t blocks, Tally& tally) {
  return Finder(shards, config, blocks).sort_out(tally);
}

}  // namespace nibblebench::io
