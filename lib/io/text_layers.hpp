// Finds the text model's linear layers among a checkpoint's tensors, for any architecture. Internal to this library.
#pragma once

#include <cstdint>
#include <optional>
#include <string_view>
#include <vector>

#include "nibblebench/io/layer_names.hpp"
#include "nibblebench/io/model_description.hpp"
#include "nibblebench/io/shards.hpp"
#include "nibblebench/io/text_config.hpp"

namespace nibblebench::io {

/// A stored layer, or a block's experts in one tensor. The names point into the shards.
struct FoundLayer {
  std::string_view name;
  std::string_view tensor;  ///< Of its codes, or its unquantized weights.
  Place place;
  std::int64_t stacked = 0;  ///< The experts in its tensor, if that has an axis for them.
  LayerShape shape;          ///< The whole layer's, once its tensors have been inspected.

  [[nodiscard]] bool routed() const { return stacked > 0 || expert_of(place.inner); }
};

/// The layer whose weights a tensor holds, if it holds any. `experts` is the config's count, or 0.
std::optional<FoundLayer> layer_of(std::string_view tensor, const Shape& shape, std::int64_t experts);

struct TextLayers {
  std::string_view stack;  ///< Of the text model's blocks, such as "model.layers".
  std::vector<FoundLayer> layers;
};

/// Every other matrix goes to `tally` as left out. Blocks from `blocks` on are drafts, unless that is 0.
TextLayers find_text_layers(const Shards& shards, const TextConfig& config, std::int64_t blocks, Tally& tally);

}  // namespace nibblebench::io
