#include "nibblebench/io/checkpoint.hpp"

#include <algorithm>
#include <optional>
#include <tuple>
#include <utility>

#include "nibblebench/core/errors.hpp"
#include "nibblebench/io/byte_layouts.hpp"
#include "nibblebench/io/expert_layers.hpp"
#include "nibblebench/io/matrices.hpp"
#include "nibblebench/io/missing_layers.hpp"
#include "nibblebench/io/rank_splits.hpp"
#include "nibblebench/io/stored_experts.hpp"
#include "nibblebench/io/stored_shapes.hpp"
#include "nibblebench/io/weight_parts.hpp"
#include "nibblebench/io/word_layouts.hpp"

namespace nibblebench::io {
namespace {

/// What the config of a known type says that the checkpoint holds.
/// One whose keys make no sense is treated as of an unknown type, as the tensors can still be described.
std::optional<Blocks> expected_blocks(const TextConfig& config) {
  if (!config.known()) return std::nullopt;
  try {
    Blocks blocks(config);
    for (std::int64_t block = 0; block < blocks.count(); ++block) std::ignore = blocks.layers_of(block);
    return blocks;
  } catch (const InputError&) {
    return std::nullopt;
  }
}

/// The config knows a layer's heads best. Where it has no layer of this name and shape, the name decides.
LayerShape part_of_rank(const FoundLayer& found, const std::vector<LinearLayer>& expected, const TextConfig& config,
                        std::int64_t ranks) {
  const std::string name(found.name);
  if (ranks == 1) return rank_shape({name, Split::none, found.shape.k, {channels(found.shape.n)}}, 1);
  const auto same = std::ranges::find_if(expected, [&](const LinearLayer& layer) {
    return layer.name == found.place.inner && rank_shape(layer, 1) == found.shape;
  });
  if (same == expected.end()) return rank_shape(split_by_name(name, found.shape, config), ranks);
  return rank_shape({name, same->split, same->whole, same->stretches}, ranks);
}

/// Gemma 4 stores the keys' and values' layers even of blocks that read those of others.
bool is_never_run(const std::vector<LinearLayer>& expected, const FoundLayer& found) {
  const auto has = [&](std::string_view name) { return std::ranges::count(expected, name, &LinearLayer::name) > 0; };
  return is_one_of(found.place.inner, {"self_attn.k_proj", "self_attn.v_proj"}) && !has(found.place.inner);
}

/// A block has as many experts as the config says, or else as the checkpoint numbers.
Routing routing_of(const TextConfig& config, const std::vector<FoundLayer>& layers) {
  Routing routing = config.routing();
  for (const FoundLayer& layer : layers) {
    routing.experts = std::max({routing.experts, layer.stacked, expert_of(layer.place.inner).value_or(-1) + 1});
  }
  return routing;
}

/// Among a block's routed matrices, as the layer itself lists only those whose role is known.
bool any_quantized(const ExpertLayer& experts, const std::vector<ModelLayer>& routed) {
  return std::ranges::any_of(routed, [&](const ModelLayer& matrix) {
    return matrix.scheme.quantized() && matrix.name.starts_with(experts.name + ".");
  });
}

void reject_converted(const Shards& shards, const std::filesystem::path& folder) {
  for (const auto& [tensor, file] : shards.tensors()) {
    if (!tensor.ends_with(".nibblebench_scheme")) continue;
    reject(folder,
           "is a converted model's save_pretrained, which only nb.torch.from_pretrained loads. Name the checkpoint "
           "that it came from, with --recipe if that is unquantized");
  }
}

/// `every`, if there is one, gets the layers and the quantized experts before they are tallied.
ModelDescription describe_tensors(const Shards& shards, const ConfigSection& config, std::int64_t ranks,
                                  std::map<std::string, LayerShape>& whole_shapes, ModelDescription* every = nullptr) {
  const std::filesystem::path folder = config.file().parent_path();
  reject_converted(shards, folder);
  const TextConfig text(config);
  const Quantization quantization = read_quantization(config);
  StoredShapes shapes(shards, quantization, text);
  Tally tally(folder);
  const std::optional<Blocks> blocks = expected_blocks(text);
  TextLayers stored = find_text_layers(shards, text, blocks ? blocks->count() : text.stated_blocks(), tally);
  if (stored.layers.empty()) {
    reject(folder,
           "has no linear layer: no block of a text model has a matrix named *.weight, *.qweight or *.weight_packed");
  }
  const Routing routing = routing_of(text, stored.layers);
  const bool is_gemma4 = blocks && text.architecture().block == Block::gemma4;
  std::vector<LinearLayer> expected;
  std::optional<std::int64_t> current;
  std::vector<ModelLayer> routed;  // of the current block
  const auto add_experts = [&] {
    for (ExpertLayer& experts : expert_layers_of(routed, text, every != nullptr)) {
      inspect_experts(experts, shards, whole_shapes, text, blocks ? &expected : nullptr);
      if (every != nullptr && any_quantized(experts, routed)) every->experts.push_back(experts);
      tally.add(std::move(experts));
    }
    routed.clear();
  };
  for (FoundLayer& found : stored.layers) {
    if (found.place.block != std::exchange(current, found.place.block)) {
      add_experts();
      if (blocks) expected = current < blocks->count() ? blocks->layers_of(*current) : std::vector<LinearLayer>();
    }
    ModelLayer layer = shapes.inspect(found);
    found.shape = layer.shape;
    if (is_gemma4 && is_never_run(expected, found)) {
      tally.leave_out({layer.name, "stored, but its block takes keys or values from elsewhere"});
      continue;
    }
    layer.shape = part_of_rank(found, expected, text, ranks);
    whole_shapes[layer.sample] = found.shape;
    if (found.routed()) {
      layer.routing = routing;
      routed.push_back(layer);
    } else if (every != nullptr) {
      every->layers.push_back(layer);
    }
    tally.add(std::move(layer));
  }
  add_experts();
  if (blocks) {
    note_missing_layers(stored, *blocks, tally);
  } else {
    note_missing_layers(stored, text, tally);
  }
  return tally.description();
}

template <class Layout>
quant::Quantized read_quantized(const Layout& layout, DType dtype, bool with_codes) {
  quant::Quantized weights = layout.read_scales(dtype);
  if (with_codes) weights.codes = layout.read_codes();
  return weights;
}

}  // namespace

Int4Weights LayerWeights::int4() const {
  return {stored.paired_inputs, stored.format.group, stored.zeros.empty() ? ZeroPoint::symmetric : ZeroPoint::integer,
          stored.codes,         stored.scales,       stored.zeros,
          stored.group_index};
}

Checkpoint::Checkpoint(const std::filesystem::path& folder, std::int64_t ranks)
    : config_(folder / "config.json"), shards_(folder) {
  description_ = describe_tensors(shards_, config_, ranks, whole_shapes_);
  read_samples(description_);
}

ModelDescription Checkpoint::every_layer() const {
  ModelDescription every;
  std::map<std::string, LayerShape> shapes;
  describe_tensors(shards_, config_, 1, shapes, &every);
  std::erase_if(every.layers, [](const ModelLayer& layer) { return !layer.scheme.quantized(); });
  read_samples(every);
  return every;
}

std::map<std::string, std::string> Checkpoint::other_layers() const {
  std::map<std::string, std::string> others;
  for (const auto& [tensor, file] : shards_.tensors()) {
    const std::optional<FoundLayer> found = layer_of(tensor, file->shape(tensor), 0);
    if (found && found->stacked == 0 && is_quantized(shards_, *found) &&
        !whole_shapes_.contains(std::string(found->name)))
      others.emplace(found->name, tensor);
  }
  return others;
}

ModelLayer Checkpoint::other_layer(const std::string& tensor) const {
  const SafetensorsFile& file = shards_.file_of(tensor);
  const std::optional<FoundLayer> found = layer_of(tensor, file.shape(tensor), 0);
  if (!found) file.reject_tensor(tensor, "holds no layer's weights");
  const TextConfig text(config_);
  const Quantization quantization = read_quantization(config_);
  ModelLayer layer = StoredShapes(shards_, quantization, text).inspect(*found);
  read_sample(layer);
  return layer;
}

void Checkpoint::read_samples(ModelDescription& description) const {
  for (ModelLayer& layer : description.layers) {
    if (!layer.routing.routed()) read_sample(layer);
  }
  for (ExpertLayer& experts : description.experts) {
    if (!experts.objection.empty()) continue;
    for (ExpertMatrix& matrix : experts.matrices) {
      if (matrix.expert && !matrix.layer.scheme.floats) read_sample(matrix.layer);
    }
    settle_scheme(experts);
  }
}

/// The kind of zero and the order of the groups are in the tensors' values, whatever the config allows.
void Checkpoint::read_sample(ModelLayer& layer) const {
  if (!layer.scheme.quantized() || layer.scheme.refusal()) return;
  const quant::Quantized groups = read_whole(layer, layer.dtype, false).stored;
  layer.scheme.zero_point = groups.zeros.empty() ? ZeroPoint::symmetric : ZeroPoint::integer;
  layer.scheme.actorder = !groups.group_index.empty();
  if (!layer.scheme.inputs.is_static) return;
  const StaticScale inputs = read_static_scale(shards_, layer.scheme.inputs, layer.sample);
  layer.input_scale = inputs.scale;
  layer.input_zero = inputs.zero;
}

/// The weights are the whole layer's, not yet one rank's part.
LayerWeights Checkpoint::read_whole(const ModelLayer& layer, DType dtype, bool with_codes) const {
  if (const std::optional<std::string> refusal = layer.scheme.refusal()) reject(config_.file(), *refusal);
  const auto finite = [&](const char* suffix) {
    return read_finite(shards_.file_of(layer.sample + suffix), layer.sample + suffix, dtype);
  };
  LayerWeights weights;
  if (layer.bias) weights.bias = finite(".bias");
  if (layer.scheme.quantized()) {
    // Ranks share only the description's layers.
    const LayerShape shape = whole_shapes_.contains(layer.sample) ? whole_shapes_.at(layer.sample) : layer.shape;
    weights.stored = is_in_bytes(shards_, layer.scheme, layer.sample)
                         ? read_quantized(ByteLayer(shards_, layer.scheme, layer.sample, shape), dtype, with_codes)
                         : read_quantized(PackedLayer(shards_, layer.scheme, layer.sample, shape), dtype, with_codes);
  } else {
    weights.dense = finite(".weight");
  }
  return weights;
}

void Checkpoint::check(const ModelLayer& layer, DType dtype) const {
  std::ignore = read_whole(layer, dtype, layer.scheme.floats && layer.scheme.bits == 8);
}

LayerWeights Checkpoint::read(const ModelLayer& layer, DType dtype) const {
  const LayerWeights weights = read_whole(layer, dtype, true);
  const bool is_transposed =
      !layer.scheme.quantized() && is_stored_transposed(layer.sample, TextConfig(config_).keys());
  return rank_part(is_transposed ? transposed(weights) : weights, layer.shape);
}

}  // namespace nibblebench::io
