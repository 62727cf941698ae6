#include "nibblebench/linear/mlp.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <climits>
#include <memory>

#include "nibblebench/common/arguments.hpp"
#include "nibblebench/common/partition.hpp"
#include "nibblebench/core/errors.hpp"
#include "nibblebench/linear/mlp_plan.hpp"

namespace nibblebench::linear {
namespace {

/// Gate and up as one product, or either alone.
Step first_step(const Problem& problem, float epsilon, const std::optional<Gating>& gating) {
  Step step{problem, quant::Norm{.centres = false, .epsilon = epsilon}, Activation::none, gating};
  if (gating) step.n *= 2;
  return step;
}

Step down_step(const Problem& problem) {
  Step step{problem};
  std::swap(step.k, step.n);
  step.residual = true;
  return step;
}

void require_mlp(const DeviceInfo& info, const Problem& problem, const Mlp& mlp) {
  if (problem.layer != Layer::mlp)
    throw InputError(fmt::format("the layer is {}, but must be mlp", name_of(problem.layer)));
  require_runnable(info, problem);
  require_weights("gate's weights", problem, mlp.gate);
  require_weights("up weights", problem, mlp.up);
  require_weights("down weights", down_step(problem), mlp.down);
  if (!mlp.norm_weight.empty()) require_shape("norm_weight", mlp.norm_weight, problem.dtype, 1, problem.k);
  if (!mlp.gating.gated())
    throw InputError(fmt::format("{} has no gate, which an MLP needs", name_of(mlp.gating.kind)));
  if (!(mlp.epsilon >= 0)) throw InputError(fmt::format("epsilon is {}, but must be at least 0", mlp.epsilon));
}

/// Rows of two matrices cannot alternate if each has its own tiles, or its own order of inputs.
bool can_interleave(const Mlp& mlp) {
  return mlp.gate.sparsity() != Sparsity::block && mlp.gate.group_index.empty() && mlp.up.group_index.empty();
}

/// The packed weights are those of the norm and of each step, one after another.
class Steps {
 public:
  Steps(Device& device, const Problem& problem, const Mlp& mlp, const Config& config)
      : problem_(problem), gating_(mlp.gating), kind_(device.info().kind) {
    const std::size_t plus = config.find('+');
    if (!config.empty() && plus == Config::npos) {
      throw InputError(fmt::format("'{}' is not a legal config for an MLP, which takes two with a + between", config));
    }
    const Config first = config.substr(0, plus);
    if (can_interleave(mlp)) {
      steps_ = {prepare_step(device, first_step(problem, mlp.epsilon, mlp.gating), mlp.gate, mlp.up, first)};
    } else {
      const Step alone = first_step(problem, mlp.epsilon, std::nullopt);
      steps_ = {prepare_step(device, alone, mlp.gate, {}, first), prepare_step(device, alone, mlp.up, {}, first)};
    }
    steps_.push_back(prepare_step(device, down_step(problem), mlp.down, {}, config.substr(plus + 1)));
    shapes_ = {mlp.norm_weight};
    for (const Launcher& step : steps_) shapes_.push_back(step.weights);
  }

  /// Gathers the weights in one tensor, and lets go of their parts.
  Tensor take_weights(Device& device) {
    Partition sizes(nullptr);
    for (const View& shape : shapes_) sizes.take(shape.dtype, shape.rows, shape.cols);
    Tensor packed = device.allocate(DType::u8, 1, static_cast<std::int64_t>(sizes.bytes()));
    device.fill_bytes(packed, 0);
    Partition parts(packed.data);
    for (const View& part : shapes_) {
      if (!part.empty()) device.copy(parts.take(part.dtype, part.rows, part.cols), part);
    }
    device.synchronize();
    for (Launcher& step : steps_) step.weights = {};
    return packed;
  }

  [[nodiscard]] std::array<gemm::Choice, 3> choices() const {
    return {steps_.front().choice, steps_[steps_.size() - 2].choice, steps_.back().choice};
  }

  [[nodiscard]] std::size_t workspace_bytes(std::int64_t m) const {
    std::size_t most = 0;
    for (const Launcher& step : steps_) most = std::max(most, step.workspace_for(m));
    return own_bytes(m) + most;
  }

  /// Each kernel after the first may start, and load its weights, while the one before ends.
  void launch(const Arguments& arguments, Stream stream) const {
    const std::int64_t m = arguments.x.rows;
    const MlpWorkspace work(problem_, m, arguments.workspace.data);
    const auto used = static_cast<std::int64_t>(own_bytes(m));
    const View scratch = arguments.workspace.slice_cols(used, arguments.workspace.cols - used);
    Partition parts(const_cast<void*>(arguments.weights.data));  // NOLINT(cppcoreguidelines-pro-type-const-cast): read
    std::array<ConstView, 4> weights;
    for (std::size_t i = 0; i < shapes_.size(); ++i)
      weights.at(i) = parts.take(shapes_[i].dtype, shapes_[i].rows, shapes_[i].cols);
    ConstView down_rows = steps_.back().tile_rows;
    down_rows.data = weights.at(steps_.size()).data;
    const auto run = [&](std::size_t step, ConstView x, View y, ConstView residual) {
      steps_[step].launch({{x, weights.at(step + 1), y, work.moments, scratch}, weights[0], residual, down_rows},
                          stream);
      stream.overlap = true;
    };
    run(0, arguments.x, work.inner, {});
    if (apart()) {
      View up = work.inner;
      up.data = arguments.workspace.row<std::byte>() + work.bytes;
      run(1, arguments.x, up, {});
      gemm::finish(kind_, {.from = work.inner, .to = work.inner, .gating = gating_, .up = up}, stream);
    }
    run(steps_.size() - 1, work.inner, arguments.y, arguments.x);
  }

 private:
  [[nodiscard]] bool apart() const { return steps_.size() == 3; }

  /// Where gate and up are apart, there is room for the up values too.
  [[nodiscard]] std::size_t own_bytes(std::int64_t m) const {
    return MlpWorkspace(problem_, m, nullptr).bytes * (apart() ? 2 : 1);
  }

  Problem problem_;
  Gating gating_;
  DeviceKind kind_;
  std::vector<Launcher> steps_;
  std::vector<View> shapes_;  ///< Of the norm's weight, and of each step's.
};

void require_arguments(const Problem& problem, const Arguments& arguments) {
  const std::int64_t m = arguments.x.rows;
  if (m > INT_MAX) throw InputError(fmt::format("an MLP needs M below 2^31, but x has {} rows", m));
  require_shape("x", arguments.x, m == 0 ? arguments.x.dtype : problem.dtype, m, problem.k);
  require_shape("y", arguments.y, problem.dtype, m, problem.k);
  if (!arguments.bias.empty() || !arguments.x_scales.empty()) throw InputError("an MLP takes no bias and no x_scales");
}

}  // namespace

MlpWorkspace::MlpWorkspace(const Problem& problem, std::int64_t m, void* memory) {
  Partition parts(memory);
  moments = parts.take(DType::f32, m, 2);
  inner = parts.take(problem.dtype, m, round_up(problem.n, 64));  // rows of whole lines load quickest
  inner.cols = problem.n;
  bytes = parts.bytes();
}

std::vector<Config> mlp_configs(const DeviceInfo& info, const Problem& problem) {
  const bool apart = problem.recipe.sparsity == Sparsity::block;
  const std::vector<Config> firsts =
      configs_of(info, first_step(problem, 0, apart ? std::nullopt : std::optional(Gating())));
  const std::vector<Config> downs = configs_of(info, down_step(problem));
  // The products hardly affect each other, so each varies beside the other's best.
  constexpr std::size_t kMostOfEach = 12;
  std::vector<Config> all;
  for (std::size_t i = 0; i < kMostOfEach && !firsts.empty() && !downs.empty(); ++i) {
    if (i < firsts.size()) all.push_back(fmt::format("{}+{}", firsts[i], downs[0]));
    if (i > 0 && i < downs.size()) all.push_back(fmt::format("{}+{}", firsts[0], downs[i]));
  }
  return all;
}

PreparedMlp prepare_mlp(Device& device, const Problem& problem, const Mlp& mlp, const Config& config) {
  require_mlp(device.info(), problem, mlp);
  const auto steps = std::make_shared<Steps>(device, problem, mlp, config);
  const std::array choices = steps->choices();
  const auto& [gate, up, down] = choices;
  const Launcher whole{{fmt::format("{}+{}", gate.config, down.config), gate.rounding, gate.fp8_sums || down.fp8_sums,
                        gate.fallback.empty() ? down.fallback : gate.fallback},
                       {},
                       [steps](std::int64_t m) { return steps->workspace_bytes(m); },
                       steps->take_weights(device)};
  PreparedMlp prepared{prepared_as(whole, problem.m), choices};
  prepared.launch = [problem, steps, packed = ConstView(whole.weights), bytes = prepared.workspace_for,
                     info = device.info()](const Arguments& arguments, Stream stream) {
    require_arguments(problem, arguments);
    require_buffers(info.kind, arguments, packed, bytes(arguments.x.rows));
    if (arguments.x.rows > 0) steps->launch(arguments, stream.on(info));
  };
  return prepared;
}

Prepared prepare(Device& device, const Problem& problem, const Mlp& mlp, const Config& config) {
  return static_cast<const Prepared&>(prepare_mlp(device, problem, mlp, config));
}

}  // namespace nibblebench::linear
