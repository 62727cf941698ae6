// Recipe strings, as plain data: torchao's, and ours for the formats that it has no string for.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "nibblebench/core/format.hpp"

namespace nibblebench::linear {

using quant::Code;
using quant::Format;
using quant::GlobalScale;
using quant::kPerRow;
using quant::kPerTensor;
using quant::Rule;
using quant::ScaleType;
using quant::Sparsity;
using quant::Zero;

/// The product alone, or between a LayerNorm and an activation, in the order of Activation; or the MLP of mlp.hpp.
enum class Layer : std::uint8_t {
  linear,
  ln_linear_sigmoid,
  ln_linear_relu,
  ln_linear_leakyrelu,
  ln_linear_relu6,
  ln_linear_gelu,
  ln_linear_silu,
  ln_linear_hardswish,
  mlp,
};

/// The spellings in row names.
using quant::name_of;
std::string_view name_of(Layer layer);

struct Recipe {
  std::string name = "baseline";  ///< Canonical, without the sparsity.
  Sparsity sparsity = Sparsity::none;
  Format weights;
  Format activations;               ///< Call activation_format, which applies the next two.
  bool wide_in_f16 = false;         ///< Activations are wide in an f16 layer.
  bool weight_only_decode = false;  ///< A single token is not quantized.
};

/// The parsers ignore case and surrounding spaces. They throw InputError, which quotes the text and names the nearest
/// valid choice. Any recipe parses with any sparsity: see why_unpaired.
Recipe parse_recipe(std::string_view text, Sparsity sparsity = Sparsity::none);
Sparsity parse_sparsity(std::string_view text);
Layer parse_layer(std::string_view text);

/// Why the recipe does not combine with its sparsity, or nothing when it does.
std::optional<std::string> why_unpaired(const Recipe& recipe);

/// What happens to the activations of a call with this many tokens.
Format activation_format(const Recipe& recipe, DType dtype, std::int64_t tokens);

/// Each kind of recipe with typical numbers, and each valid pair with a sparsity. The baseline comes first.
std::vector<Recipe> typical_recipes();

}  // namespace nibblebench::linear
