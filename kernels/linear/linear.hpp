// A whole layer under a recipe: y = x·wᵀ + bias, or f(LayerNorm(x)·wᵀ + bias) with an activation f. x is quantized at
// each call.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <string>

#include "nibblebench/common/activation.hpp"
#include "nibblebench/device/variant.hpp"
#include "nibblebench/linear/recipe.hpp"
#include "nibblebench/quantize/quantize.hpp"
#include "nibblebench/quantize/scaling.hpp"

namespace nibblebench::linear {

using quant::dequantize;
using quant::kBlockSide;
using quant::kDefaultDensity;
using quant::Moments;
using quant::prune_blocks;
using quant::prune_two_of_four;
using quant::quantize;
using quant::Quantized;
using quant::QuantizedView;
using quant::Rounding;
using quant::Tiles;
using quant::view_of;

/// Prunes w [N, K] and then quantizes it, as the recipe says.
Quantized compress(Device& device, const Tensor& w, const Recipe& recipe, double density = kDefaultDensity);

struct Problem {
  Recipe recipe;
  std::int64_t m = 1;
  std::int64_t k = 0;
  std::int64_t n = 0;
  DType dtype = DType::bf16;
  Layer layer = Layer::linear;
  bool fused = true;                 ///< Else the norm, the quantizer of x and the activation are separate passes.
  double density = kDefaultDensity;  ///< Of block sparsity.
  bool bias = false;                 ///< For a workload: a launch takes a bias or none, whatever this says.

  [[nodiscard]] Format activations() const { return activation_format(recipe, dtype, m); }
  [[nodiscard]] bool has_norm() const { return layer != Layer::linear; }
  [[nodiscard]] Activation output_activation() const {
    return layer == Layer::mlp ? Activation::none : static_cast<Activation>(layer);
  }
};

/// The rows of x and y may be strided, and need no more than their elements' alignment.
struct Arguments {
  ConstView x;        ///< [M, K]
  ConstView weights;  ///< Prepared::weights, or a copy aligned to 256.
  View y;             ///< [M, N]
  View moments;       ///< With a norm, f32 [M, 2], contiguous: receives the Moments that each token was normalized by.
  View workspace;     ///< u8, one row, aligned to 256. Its contents do not matter.
  ConstView bias;     ///< [1, N], or empty.

  /// If not empty, x is already quantized as the recipe would have it, in i8 or e4m3, and these are its scales: f32
  /// [M, 1] and contiguous, or [M, ⌈K / 128⌉] for blocks. The layer must have no norm.
  ConstView x_scales;
};

/// The weights serve any token count. The sizes and choices here are for the problem's.
struct Prepared {
  Tensor weights;                      ///< Packed: all that a launch reads of them.
  std::size_t workspace_bytes = 0;     ///< Also enough for fewer tokens.
  Rounding rounding = Rounding::none;  ///< Of the weights, before they are multiplied.
  bool fp8_sums = false;               ///< Products are summed by fp8 tensor cores, which keep fewer bits than f32.
  Config config;                       ///< What runs: the given config, or the one chosen.

  /// Enqueues the layer, or throws InputError if the arguments do not fit. At another M than the problem's, the
  /// kernel is chosen by rule.
  std::function<void(const Arguments&, Stream)> launch;

  std::function<std::size_t(std::int64_t m)> workspace_for;  ///< The bytes for up to this many tokens.
  std::string fallback;  ///< What this GPU does for want of something quicker, if anything.
};

/// Throws InputError for what no device can run, with the cause.
void validate(const Problem& problem);

/// Why this device cannot run a valid problem, or nothing when it can.
Refusal refusal(const DeviceInfo& info, const Problem& problem);

/// The settings that a tuner may try.
std::vector<Config> configs(const DeviceInfo& info, const Problem& problem);

/// Packs weights from `compress` and chooses the kernels. Throws InputError.
Prepared prepare(Device& device, const Problem& problem, const Quantized& weights, const Config& config = {});

}  // namespace nibblebench::linear
