// A model's linear layers, and the part of each that one tensor-parallel rank holds.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace nibblebench::io {

/// A stretch of the axis that ranks share, made of units that a rank takes whole.
struct Stretch {
  enum class Unit : std::uint8_t {
    channel,
    head,
    kv_head,  ///< Replicated when there are more ranks than heads.
  };

  Unit unit = Unit::channel;
  std::int64_t units = 0;
  std::int64_t unit_size = 1;
};

enum class Split : std::uint8_t { none, outputs, inputs };

struct LinearLayer {
  std::string name;
  Split split = Split::none;
  std::int64_t whole = 0;          ///< The axis that every rank has whole: N when inputs are split, otherwise K.
  std::vector<Stretch> stretches;  ///< The other axis.
  std::int64_t count = 1;          ///< How often the model has it.
};

struct LayerShape {
  std::int64_t k = 0;
  std::int64_t n = 0;
  std::int64_t count = 1;

  bool operator==(const LayerShape&) const = default;
};

/// What one of `ranks` sees. Throws InputError, naming the layer, when it cannot be shared evenly.
LayerShape rank_shape(const LinearLayer& layer, std::int64_t ranks);

/// The same for a model: each distinct shape once, in the layers' order, with the counts summed.
std::vector<LayerShape> rank_shapes(const std::vector<LinearLayer>& layers, std::int64_t ranks);

struct Attention {
  std::int64_t heads = 0;
  std::int64_t kv_heads = 0;
  std::int64_t head_dim = 0;

  [[nodiscard]] Stretch queries() const { return {Stretch::Unit::head, heads, head_dim}; }
  [[nodiscard]] Stretch keys_and_values() const { return {Stretch::Unit::kv_head, kv_heads, 2 * head_dim}; }
};

struct Mlp {
  std::int64_t width = 0;
  bool gated = true;

  [[nodiscard]] Stretch up() const { return {Stretch::Unit::channel, width, gated ? 2 : 1}; }
  [[nodiscard]] Stretch down() const { return {Stretch::Unit::channel, width}; }
};

/// Appends QKV, as one layer, and the output projection.
void add_attention(std::vector<LinearLayer>& layers, std::int64_t hidden, Attention attention, std::int64_t count);

/// Appends gate and up, as one layer, and down. `owner` is "MLP", "expert" or the like.
void add_mlp(std::vector<LinearLayer>& layers, std::int64_t hidden, Mlp mlp, std::int64_t count,
             const std::string& owner = "MLP");

}  // namespace nibblebench::io
