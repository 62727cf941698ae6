// Each device's side of the family. Steps and operands reach them validated, and with at least one token. Their
// `prepare` throws InputError for a config that is not legal.
#pragma once

#include <optional>
#include <vector>

#include "nibblebench/gemm/gemm.hpp"
#include "nibblebench/linear/linear.hpp"

namespace nibblebench::linear {

/// One product, with what comes before and after it: a layer, or half of an MLP. Its `layer` has no meaning.
struct Step : Problem {
  std::optional<quant::Norm> norm;  ///< Its weight comes with each launch.
  Activation activation = Activation::none;
  std::optional<Gating> gating;  ///< N then counts both gates and up values.
  bool residual = false;

  [[nodiscard]] bool follows_product() const { return residual; }
  [[nodiscard]] bool combines() const { return gating || residual; }
};

/// For any layer but an MLP.
Step step_of(const Problem& problem);

struct Operands : Arguments {
  ConstView norm_weight;
  ConstView residual;
  ConstView next_weights;  ///< See gemm::Arguments.
};

/// A prepared step.
struct Launcher {
  gemm::Choice choice;
  std::function<void(const Operands&, Stream)> launch;
  std::function<std::size_t(std::int64_t m)> workspace_for;
  Tensor weights;
  ConstView tile_rows;  ///< See gemm::tile_rows.
};

inline Format activations_at(const Problem& problem, std::int64_t m) {
  return activation_format(problem.recipe, problem.dtype, m);
}

/// What the weights are packed for: a recipe may treat a single token otherwise.
inline Format packed_activations(const Problem& problem) { return activations_at(problem, 2); }

inline gemm::Layout layout_for(const DeviceInfo& info, const Problem& problem) {
  return gemm::layout_for(info, problem.dtype, problem.k, problem.n, problem.recipe.weights,
                          packed_activations(problem), problem.recipe.sparsity);
}

/// Throws InputError unless the device can run the problem.
void require_runnable(const DeviceInfo& info, const Problem& problem);

/// Throws InputError unless the weights are the recipe's, and [N, K].
void require_weights(std::string_view name, const Problem& problem, const Quantized& weights);

/// Throws InputError unless the launch has a copy of `packed`, of which only the shape counts, and its workspace.
void require_buffers(DeviceKind kind, const Arguments& arguments, ConstView packed, std::size_t workspace_bytes);

/// What the caller gets. Its `launch` is left to be set.
Prepared prepared_as(const Launcher& launcher, std::int64_t m);

std::vector<Config> configs_of(const DeviceInfo& info, const Step& step);

/// With a gating, `weights` are the gate's.
Launcher prepare_step(Device& device, const Step& step, const Quantized& weights, const Quantized& up,
                      const Config& config);

/// These two are for weights that gemm::pack has packed for `packed_activations`, wherever they lie. They set all but
/// `weights`.
Launcher prepare_step(const DeviceInfo& info, const Step& step, const gemm::Layout& layout, const Config& config);
Prepared prepare(const DeviceInfo& info, const Problem& problem, const gemm::Layout& layout, const Config& config = {});

/// Where a step's product writes: to y, or else to the start of the workspace, from where a pass takes the sums to y.
class Ending {
 public:
  /// `in_epilogue` says whether the product can finish its sums itself.
  Ending(const Step& step, bool in_epilogue) : step_(step), in_epilogue_(in_epilogue) {}

  /// A multiple of 256.
  [[nodiscard]] std::size_t workspace_bytes(std::int64_t m) const;

  [[nodiscard]] View sums(const Operands& operands) const;

  /// Sets y and what the epilogue does.
  [[nodiscard]] gemm::Arguments completed(gemm::Arguments product, const Operands& operands) const;

  /// Enqueues the pass, if there is one.
  void finish(DeviceKind kind, const Operands& operands, Stream stream) const;

 private:
  const Step& step_;
  bool in_epilogue_;
};

namespace cpu {

Launcher prepare(const DeviceInfo& info, const Step& step, const gemm::Layout& layout, const Config& config);

}  // namespace cpu

namespace cuda {

Refusal refusal(const DeviceInfo& info, const Problem& problem);
std::vector<Config> configs(const DeviceInfo& info, const Step& step);
Launcher prepare(const DeviceInfo& info, const Step& step, const gemm::Layout& layout, const Config& config);

/// A config that starts with this asks for gemm::into_panels. Alone, it leaves the tiling to the rule.
constexpr std::string_view kPanels = "panels";

/// Whether the step may have such a config.
bool has_panels(const DeviceInfo& info, const Step& step);

/// cuBLAS multiplies these, as they are.
bool is_baseline(const Problem& problem);
Launcher prepare_baseline(Device& device, const Step& step, const Tensor& w, const Config& config);

}  // namespace cuda
}  // namespace nibblebench::linear
