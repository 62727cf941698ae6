#include "nibblebench/io/stored_shapes.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <utility>

#include "nibblebench/io/byte_layouts.hpp"
#include "nibblebench/io/limits.hpp"
#include "nibblebench/io/matrices.hpp"
#include "nibblebench/io/word_layouts.hpp"

namespace nibblebench::io {
namespace {

constexpr std::int64_t kWordBits = 32;

/// Whether the scheme keeps its codes in a tensor of this name and type.
bool holds_codes(std::string_view tensor, std::string_view type, const Scheme& scheme) {
  if (scheme.format == WeightFormat::awq || scheme.format == WeightFormat::gptq) return tensor.ends_with(".qweight");
  if (scheme.format == WeightFormat::mxfp4) return tensor.ends_with("_blocks") && type == "U8";
  if (tensor.ends_with(".weight_packed")) {
    return scheme.format == WeightFormat::compressed_tensors &&
           (scheme.floats ? scheme.bits == 4 && type == "U8" : type == "I32");
  }
  if (!scheme.quantized() || tensor.ends_with(".qweight")) return false;
  if (!scheme.floats) return type == "I8";
  return type == (scheme.bits == 4 ? "U8" : "F8_E4M3");
}

/// The extent of an axis from the end, or 0 if there is no such tensor or axis.
std::int64_t extent_of(const Shards& shards, const std::string& tensor, std::size_t from_end) {
  if (!shards.contains(tensor)) return 0;
  const Shape& shape = shards.file_of(tensor).shape(tensor);
  return shape.size() > from_end ? shape[shape.size() - 1 - from_end] : 0;
}

}  // namespace

bool is_quantized(const Shards& shards, const FoundLayer& found) {
  const std::string& type = shards.file_of(found.tensor).entries().find(found.tensor)->second.type;
  return found.tensor.ends_with(".qweight") || found.tensor.ends_with(".weight_packed") ||
         !is_one_of(type, {"F16", "BF16", "F32"});
}

StoredShapes::StoredShapes(const Shards& shards, const Quantization& quantization, const TextConfig& config)
    : shards_(&shards), quantization_(&quantization), config_(&config) {
  for (const Scheme& scheme : quantization.schemes()) {
    if (!scheme.layout_known) reject(quantization.file(), scheme.objection);
  }
  for (const auto& [tensor, file] : shards.tensors()) {
    if (tensor.ends_with(".B") && file->entries().find(tensor)->second.type == "I32") {
      file->reject_tensor(tensor, "is Marlin-packed, a layout that is not read");
    }
  }
}

/// Stacked experts are [E, N, K] in most models and [E, K, N] in some, which the place of the hidden size shows.
bool StoredShapes::is_transposed(const FoundLayer& found, LayerShape stored) const {
  if (found.stacked == 0) return is_stored_transposed(found.name, config_->keys());
  const std::int64_t hidden = config_->stated_hidden();
  if (mentions(module_of(found.name), {"down", "w2", "out", "fc2"})) std::swap(stored.k, stored.n);
  return stored.k != hidden && stored.n == hidden;
}

LayerShape StoredShapes::shape_of(const FoundLayer& found, const Scheme& scheme) const {
  const SafetensorsFile& file = shards_->file_of(found.tensor);
  const SafetensorsFile::Entry& entry = file.entries().find(found.tensor)->second;
  Shape axes(entry.shape.begin() + (found.stacked > 0 ? 1 : 0), entry.shape.end());
  if (found.tensor.ends_with("_blocks") && axes.size() == 3) axes = {axes[0], axes[1] * axes[2]};
  if (axes.size() != 2 || std::ranges::min(axes) == 0)
    file.reject_tensor(found.tensor, "must be a matrix that is not empty");
  if (std::max(std::ranges::max(axes), found.stacked) > kMaxDimension) {
    file.reject_tensor(found.tensor, fmt::format("has more inputs or outputs than the limit of {}", kMaxDimension));
  }
  LayerShape shape{axes[1], axes[0]};
  if (scheme.format == WeightFormat::awq) return {axes[0], axes[1] * kWordBits / scheme.bits};
  if (scheme.format == WeightFormat::gptq) return {axes[0] * kWordBits / scheme.bits, axes[1]};
  if (entry.type == "U8") return {2 * shape.k, shape.n};
  if (entry.type == "I32") {
    const bool has_shape = found.stacked == 0 && shards_->contains(fmt::format("{}.weight_shape", found.name));
    return has_shape ? read_weight_shape(*shards_, found.name) : LayerShape{shape.k * kWordBits / scheme.bits, shape.n};
  }
  if (is_transposed(found, shape)) std::swap(shape.k, shape.n);
  return shape;
}

/// Whether the layer's scales and zeros are as the scheme would store them.
bool StoredShapes::fits(const FoundLayer& found, const Scheme& scheme) const {
  const auto extent = [&](std::string_view suffix, std::size_t from_end) {
    return extent_of(*shards_, std::string(found.name).append(suffix), from_end);
  };
  const LayerShape shape = shape_of(found, scheme);
  const std::int64_t groups = scheme.group < 0 ? 1 : ceil_div(shape.k, scheme.group);
  if (found.tensor.ends_with(".qweight")) {
    return extent(".scales", 1) == groups && extent(".qzeros", 0) == ceil_div(shape.n * scheme.bits, kWordBits);
  }
  if (scheme.format != WeightFormat::compressed_tensors) return true;
  const bool is_in_words = found.tensor.ends_with(".weight_packed") && !scheme.floats;
  const bool one_scale = extent(".weight_scale", 0) <= 1 && extent(".weight_scale", 1) <= 1;
  return (scheme.group == kPerTensor ? one_scale : extent(".weight_scale", 0) == groups) &&
         (!is_in_words || extent(".weight_packed", 0) == ceil_div(shape.k * scheme.bits, kWordBits)) &&
         (scheme.zero_point == ZeroPoint::integer) == (extent(".weight_zero_point", 0) > 0) &&
         (!scheme.actorder || extent(".weight_g_idx", 0) > 0);
}

/// The tensors decide. The config's patterns choose among the schemes that they leave open.
const Scheme& StoredShapes::scheme_of(const FoundLayer& found) {
  const SafetensorsFile& file = shards_->file_of(found.tensor);
  const std::string& type = file.entries().find(found.tensor)->second.type;
  if (!is_quantized(*shards_, found)) return quantization_->schemes().front();

  std::vector<const Scheme*> candidates;
  for (const Scheme& scheme : quantization_->schemes()) {
    if (holds_codes(found.tensor, type, scheme)) candidates.push_back(&scheme);
  }
  if (candidates.empty())
    file.reject_tensor(found.tensor, "is quantized, but no quantization_config describes that layout");
  const auto misfit = [&](const Scheme* scheme) { return !fits(found, *scheme); };
  if (candidates.size() > 1 && !std::ranges::all_of(candidates, misfit)) std::erase_if(candidates, misfit);
  if (candidates.size() == 1) return *candidates.front();

  // The first expert speaks for its block, or a large model would take minutes.
  std::string name(found.name);
  if (found.routed())
    name.replace(name.size() - found.place.inner.size(), std::string::npos, with_numbers_as("0", found.place.inner));
  const auto [named, is_new] = named_.try_emplace({name, candidates});
  quantization_->require_quick_for(std::ssize(named_));
  if (is_new) named->second = &quantization_->scheme_of(name, candidates);
  return *named->second;
}

ModelLayer StoredShapes::inspect(const FoundLayer& found) {
  const std::string name(found.name);
  ModelLayer layer{
      .name = name, .count = std::max<std::int64_t>(found.stacked, 1), .scheme = scheme_of(found), .sample = name};
  layer.shape = shape_of(found, layer.scheme);
  if (!layer.scheme.quantized()) layer.dtype = shards_->file_of(found.tensor).dtype(found.tensor);
  if (layer.scheme.quantized() && !layer.scheme.refusal()) {
    if (found.stacked == 0) {
      layer.dtype = is_in_bytes(*shards_, layer.scheme, name)
                        ? ByteLayer(*shards_, layer.scheme, name, layer.shape).scale_type()
                        : PackedLayer(*shards_, layer.scheme, name, layer.shape).scale_type();
    }
    // Where the scales do not tell the model's type, its config does.
    if (layer.dtype == DType::f32 && !layer.scheme.is_w4a16()) {
      const ConfigSection& keys = config_->keys();
      layer.dtype = keys.word(keys.spelling({"dtype", "torch_dtype"})) == "float16" ? DType::f16 : DType::bf16;
    }
  }
  const std::string bias = name + (found.stacked > 0 ? "_bias" : ".bias");
  layer.bias = shards_->contains(bias);
  if (layer.bias && found.stacked == 0) {
    const SafetensorsFile& file = shards_->file_of(bias);
    require_floats(file, bias);
    if (file.shape(bias) != Shape{layer.shape.n})
      file.reject_tensor(bias, fmt::format("must have the layer's {} outputs", layer.shape.n));
  }
  return layer;
}

}  // namespace nibblebench::io
