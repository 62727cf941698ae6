// What all recipes share, so that their race is fair.
#pragma once

#include <cstdint>
#include <vector>

#include "nibblebench/device/workload.hpp"
#include "nibblebench/linear/mlp.hpp"

namespace nibblebench::linear {

/// sparsity, layer, m, k, n and dtype; then density, fused and bias, where they are not the defaults. The recipe is the
/// variant's name.
Params params(const Problem& problem);

/// Its bytes count the weights in their format. Its FLOPs are the dense layer's.
Work work(const Problem& problem);

/// The share of the weights that pruning left. A user's may have fewer tiles that are not zero than the density allows.
double kept_share(const Problem& problem, const Quantized& weights);
Work work(const Problem& problem, double kept_share);

/// On the device.
struct Inputs {
  Tensor x;  ///< [M, K]
  Tensor w;  ///< [N, K], as it was before the recipe.
  Quantized weights;
  Tensor bias;  ///< [1, N], or empty.
};

/// Seeded inputs, the same for every recipe. A given x or w, in host or device memory, is copied in their place.
Inputs make_inputs(Device& device, const Problem& problem, ConstView x = {}, ConstView w = {});

using Variant = BasicVariant<Problem, Inputs, Prepared>;

/// One for each kind of device, named after the recipe.
std::vector<Variant> variants(const Recipe& recipe);

/// Operands: x, weights, y, moments, workspace, bias. Counters: weight_bytes and sqnr_db.
Workload make_workload(Device& device, const Variant& variant, const Problem& problem, const Inputs& inputs,
                       const Config& config = {});

/// For Layer::mlp, on the device.
struct MlpInputs {
  Tensor x;
  Tensor gate;  ///< These three are as they were before the recipe.
  Tensor up;
  Tensor down;
  Mlp weights;
};

/// Seeded, and the same for every recipe. A given x, in host or device memory, is copied in its place.
MlpInputs make_mlp_inputs(Device& device, const Problem& problem, ConstView x = {});

struct PreparedMlp;
using MlpVariant = BasicVariant<Problem, MlpInputs, PreparedMlp>;

std::vector<MlpVariant> mlp_variants(const Recipe& recipe);

/// Operands: x, weights, y, workspace. The counters are a layer's.
Workload make_workload(Device& device, const MlpVariant& variant, const Problem& problem, const MlpInputs& inputs,
                       const Config& config = {});

/// Small problems at the edges where kernels break, in every type and layer, fused and not, with a bias and without.
std::vector<Problem> awkward_problems(const Recipe& recipe);

}  // namespace nibblebench::linear
