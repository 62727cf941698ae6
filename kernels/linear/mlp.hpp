// A transformer's MLP under a recipe: y = x + down(gating(gate(h), up(h))), where h = RMSNorm(x). The gating is in the
// first product's epilogue, and the residual in the second's. docs/mlp.md has an example.
#pragma once

#include "nibblebench/common/gating.hpp"
#include "nibblebench/linear/linear.hpp"

namespace nibblebench::linear {

/// On the device. The matrices come from `compress`.
struct Mlp {
  Quantized gate;      ///< [inner, hidden]
  Quantized up;        ///< [inner, hidden]
  Quantized down;      ///< [hidden, inner]
  Tensor norm_weight;  ///< [1, hidden] in the layer's type, or empty for ones.
  float epsilon = quant::kNormEpsilon;
  Gating gating;  ///< Any that has a gate.
};

/// The problem's layer is Layer::mlp, its K the hidden size, and its N the inner size. Unless it is `fused`, the norm,
/// the quantizers, the gating and the residual are separate passes. Throws InputError.
///
/// A launch takes x and y of [M, K], which may be the same memory; the weights; and a workspace.
Prepared prepare(Device& device, const Problem& problem, const Mlp& mlp, const Config& config = {});

}  // namespace nibblebench::linear
