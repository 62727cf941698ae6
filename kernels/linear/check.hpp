// A layer's two figures of accuracy. docs/recipes.md explains them.
#pragma once

#include "nibblebench/linear/family.hpp"
#include "nibblebench/linear/mlp_plan.hpp"

namespace nibblebench::linear {

/// What a launch wrote, and how it computes.
struct Outcome {
  ConstView y;
  ConstView moments;
  Rounding rounding = Rounding::none;
  bool fp8_sums = false;
};

/// x as the product takes it: after the norm and the quantizer, where the layer has them.
Tensor multiplied_x(Device& device, const Problem& problem, const Inputs& inputs, const Outcome& outcome);

/// Holds the moments against f64, and every output against the exact product of the quantized operands.
Check check_layer(Device& device, const Problem& problem, const Inputs& inputs, const Outcome& outcome);

/// Of y against the same layer with no recipe, in decibels.
double sqnr_db(Device& device, const Problem& problem, const Inputs& inputs, const Outcome& outcome);

/// Judges the moments, the gated values and y, each from what the MLP itself made before it. To see the first two it
/// launches the MLP again.
Check check_mlp(Device& device, const Problem& problem, const Mlp& mlp, const PreparedMlp& prepared,
                const Arguments& arguments);

/// Of y against the same MLP with no recipe, in decibels.
double sqnr_db(Device& device, const Problem& problem, const MlpInputs& inputs, ConstView y);

}  // namespace nibblebench::linear
