#include "nibblebench/io/checkpoint.hpp"

#include <fmt/format.h>

#include <map>
#include <system_error>
#include <tuple>
#include <utility>

#include "nibblebench/io/int4_layouts.hpp"
#include "nibblebench/io/layer_names.hpp"
#include "nibblebench/io/limits.hpp"
#include "nibblebench/io/matrices.hpp"

namespace nibblebench::io {
namespace {

/// Refuses a tensor that shows the weights to be in another layout than the config says.
void refuse_other_layouts(const SafetensorsFile& file, std::string_view tensor, WeightFormat format) {
  if (tensor.ends_with(".B") && file.entries().find(tensor)->second.type == "I32") {
    file.reject_tensor(tensor, "is Marlin-packed, a layout that is not read");
  }
  for (const WeightFormat packed : {WeightFormat::gptq, WeightFormat::compressed_tensors}) {
    if (tensor.ends_with(weights_suffix(packed)) && !tensor.ends_with(weights_suffix(format))) {
      file.reject_tensor(tensor, "is quantized, but no quantization_config describes that layout");
    }
  }
}

/// In a Hugging Face cache, the folder that bears a model's name is two levels above its files.
std::filesystem::path config_in(const std::filesystem::path& folder) {
  std::error_code ignored;
  if (!exists(folder / "config.json", ignored) && is_directory(folder / "snapshots", ignored)) {
    reject(folder, "is a model's folder in a Hugging Face cache; name one of the folders in its snapshots/");
  }
  return folder / "config.json";
}

Tensor corner(const Tensor& matrix, std::int64_t rows, std::int64_t cols) {
  return matrix.empty() ? matrix : Tensor(matrix.slice_rows(0, rows).slice_cols(0, cols), matrix.owner);
}

Int4Weights rank_part(const Int4Weights& whole, LayerShape shape) {
  // Under activation order a rank's inputs come from all the groups.
  const std::int64_t groups = whole.group_index.empty() ? group_count(shape.k, whole.group) : whole.scales.cols;
  Int4Weights part = whole;
  part.k = shape.k;
  part.codes = corner(whole.codes, shape.n, ceil_div(shape.k, 2));
  part.scales = corner(whole.scales, shape.n, groups);
  part.offsets = corner(whole.offsets, shape.n, groups);
  part.group_index = corner(whole.group_index, 1, shape.k);
  return part;
}

}  // namespace

Checkpoint::Checkpoint(const std::filesystem::path& folder, std::int64_t ranks)
    : config_(config_in(folder)), quantization_(read_quantization(config_)), shards_(folder) {
  std::map<std::tuple<std::int64_t, std::int64_t, std::int64_t, bool>, std::size_t> places;
  for (const std::string& name : layer_names()) {
    const StoredLayer layer = inspect(name, ranks);
    const auto [place, is_new] =
        places.try_emplace({layer.shape.k, layer.shape.n, layer.group, layer.bias}, places.size());
    if (is_new) {
      layers_.push_back(layer);
    } else {
      ++layers_[place->second].shape.count;
    }
    if (layers_.size() > kMaxDistinctLayers) {
      reject(folder, fmt::format("has more distinct layers than the limit of {}", kMaxDistinctLayers));
    }
  }
  if (layers_.empty()) {
    reject(folder, fmt::format("has no linear layer: no block has a matrix named *{}", weights_suffix(format())));
  }
  if (format() == WeightFormat::unquantized) return;
  for (StoredLayer& layer : layers_) {
    const Int4Weights groups = read_floats(layer, layer.dtype).quantized;
    layer.zero_point = groups.zero_point;
    layer.actorder = !groups.group_index.empty();
  }
}

std::vector<std::string> Checkpoint::layer_names() {
  const std::string_view suffix = weights_suffix(format());
  std::vector<std::string> names;
  for (const auto& [tensor, file] : shards_.tensors()) {
    refuse_other_layouts(*file, tensor, format());
    const std::size_t rank = file->shape(tensor).size();
    if (rank == 3 && tensor.find(".experts.") != std::string_view::npos && notes_.empty()) {
      notes_.push_back(
          fmt::format("experts that are stacked in one tensor, as in {}, are left out", in_quotes(tensor)));
    }
    if (!tensor.ends_with(suffix)) continue;
    const std::string_view name = tensor.substr(0, tensor.size() - suffix.size());
    const bool linear = format() != WeightFormat::unquantized || (rank == 2 && is_usually_quantized(name, config_));
    if (linear && !is_output_head(name)) names.emplace_back(name);
  }
  return names;
}

StoredLayer Checkpoint::inspect(const std::string& name, std::int64_t ranks) const {
  StoredLayer layer = {.name = name, .bias = shards_.contains(name + ".bias")};
  auto& [k, n, count] = layer.shape;
  if (format() == WeightFormat::unquantized) {
    const std::string tensor = name + ".weight";
    const SafetensorsFile& file = shards_.file_of(tensor);
    require_floats(file, tensor);
    n = layer_extent(file, tensor, 0);
    k = layer_extent(file, tensor, 1);
    if (is_stored_transposed(name, config_)) std::swap(k, n);
    layer.dtype = file.dtype(tensor);
  } else {
    const PackedLayer packed(shards_, quantization_, name);
    k = packed.k();
    n = packed.n();
    layer.group = packed.group();
    layer.dtype = packed.scale_type();
  }
  if (layer.dtype == DType::f32) layer.dtype = DType::f16;
  if (layer.bias) {
    const std::string tensor = name + ".bias";
    const SafetensorsFile& file = shards_.file_of(tensor);
    require_floats(file, tensor);
    if (file.shape(tensor) != Shape{n}) file.reject_tensor(tensor, fmt::format("must have the layer's {} outputs", n));
  }
  if (ranks != 1) layer.shape = rank_shape(split_by_name(name, k, n, config_), ranks);
  return layer;
}

/// All but the codes. `quantized` is the whole layer's, not yet one rank's part.
LayerWeights Checkpoint::read_floats(const StoredLayer& layer, DType dtype) const {
  const auto finite = [&](const char* suffix) {
    return read_finite(shards_.file_of(layer.name + suffix), layer.name + suffix, dtype);
  };
  LayerWeights weights;
  if (layer.bias) weights.bias = corner(finite(".bias"), 1, layer.shape.n);
  if (format() == WeightFormat::unquantized) {
    weights.dense = finite(".weight");
  } else {
    weights.quantized = PackedLayer(shards_, quantization_, layer.name).read_groups(dtype);
  }
  return weights;
}

void Checkpoint::check(const StoredLayer& layer, DType dtype) const { std::ignore = read_floats(layer, dtype); }

LayerWeights Checkpoint::read(const StoredLayer& layer, DType dtype) const {
  LayerWeights weights = read_floats(layer, dtype);
  if (format() == WeightFormat::unquantized) {
    if (is_stored_transposed(layer.name, config_)) weights.dense = transposed(weights.dense);
    weights.dense = corner(weights.dense, layer.shape.n, layer.shape.k);
  } else {
    weights.quantized.codes = PackedLayer(shards_, quantization_, layer.name).read_codes();
    weights.quantized = rank_part(weights.quantized, layer.shape);
  }
  return weights;
}

}  // namespace nibblebench::io
