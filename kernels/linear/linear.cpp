#include "nibblebench/linear/linear.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <climits>

#include "nibblebench/common/arguments.hpp"
#include "nibblebench/core/errors.hpp"
#include "nibblebench/linear/backend.hpp"
#include "nibblebench/linear/mlp_plan.hpp"

namespace nibblebench::linear {
namespace {

void require_sizes(std::int64_t m, std::int64_t k, std::int64_t n) {
  if (m >= 0 && k >= 1 && n >= 1 && std::max({m, k, n}) <= INT_MAX) return;
  throw InputError(
      fmt::format("a layer needs M >= 0, K >= 1 and N >= 1, all below 2^31, but the shape is {}x{}x{}", m, k, n));
}

void require_single_product(const Problem& problem) {
  if (problem.layer == Layer::mlp) throw InputError("an MLP takes three matrices: see linear/mlp.hpp");
}

void require_quantized_x(const Problem& problem, gemm::Input input, const Arguments& arguments) {
  const std::int64_t m = arguments.x.rows;
  if (problem.has_norm()) throw InputError("a layer with a norm cannot take an x that is already quantized");
  if ((input != gemm::Input::int8 && input != gemm::Input::e4m3) || !activations_at(problem, m).quantized()) {
    throw InputError(
        fmt::format("{} does not multiply i8 or e4m3 activations here, so it takes no x_scales", problem.recipe.name));
  }
  require_shape("x", arguments.x, input == gemm::Input::int8 ? DType::i8 : DType::e4m3, m, problem.k);
  const Format format = packed_activations(problem);
  require_shape("x_scales", arguments.x_scales, DType::f32, m, format.groups(problem.k));
  require_aligned("x_scales", arguments.x_scales, sizeof(float));
  if (format.group < 0 && !arguments.x_scales.contiguous()) throw InputError("x_scales must be contiguous");
}

void require_arguments(const Problem& problem, gemm::Input input, const Arguments& arguments) {
  const std::int64_t m = arguments.x.rows;
  require_sizes(m, problem.k, problem.n);
  if (arguments.x_scales.empty()) {
    require_shape("x", arguments.x, m == 0 ? arguments.x.dtype : problem.dtype, m, problem.k);
  } else {
    require_quantized_x(problem, input, arguments);
  }
  require_shape("y", arguments.y, problem.dtype, m, problem.n);
  if (!arguments.bias.empty()) require_shape("bias", arguments.bias, problem.dtype, 1, problem.n);
  if (!problem.has_norm()) return;
  require_shape("moments", arguments.moments, DType::f32, m, 2);
  if (!arguments.moments.contiguous()) throw InputError("moments must be contiguous");
  require_aligned("moments", arguments.moments, sizeof(Moments));
}

/// Puts the checks of its arguments before a back end's launcher. Of `packed` only the shape counts.
Prepared checked(const DeviceInfo& info, const Problem& problem, ConstView packed, const Launcher& launcher) {
  Prepared prepared = prepared_as(launcher, problem.m);
  prepared.launch = [problem, input = layout_for(info, problem).input, packed, bytes = prepared.workspace_for,
                     kind = info.kind, launch = launcher.launch](const Arguments& arguments, Stream stream) {
    require_arguments(problem, input, arguments);
    require_buffers(kind, arguments, packed, bytes(arguments.x.rows));
    if (arguments.x.rows > 0) launch({arguments}, stream);
  };
  return prepared;
}

}  // namespace

void require_runnable(const DeviceInfo& info, const Problem& problem) {
  validate(problem);
  if (const Refusal reason = refusal(info, problem)) {
    throw InputError(fmt::format("{} cannot run on {}: {}", problem.recipe.name, info.name, *reason));
  }
}

void require_weights(std::string_view name, const Problem& problem, const Quantized& weights) {
  const Recipe& recipe = problem.recipe;
  if (weights.format != recipe.weights || weights.dtype != problem.dtype || weights.sparsity() != recipe.sparsity) {
    throw InputError(fmt::format("the {} were not compressed by {} with sparsity {} in {}", name, recipe.name,
                                 name_of(recipe.sparsity), name_of(problem.dtype)));
  }
  if (weights.n() != problem.n || weights.k() != problem.k) {
    throw InputError(
        fmt::format("the {} are [{}, {}], but must be [{}, {}]", name, weights.n(), weights.k(), problem.n, problem.k));
  }
}

void require_buffers(DeviceKind kind, const Arguments& arguments, ConstView packed, std::size_t workspace_bytes) {
  require_shape("weights", arguments.weights, packed.dtype, packed.rows, packed.cols);
  require_aligned("weights", arguments.weights, buffer_alignment(kind));
  require_bytes("the workspace", arguments.workspace, workspace_bytes, buffer_alignment(kind));
}

Prepared prepared_as(const Launcher& launcher, std::int64_t m) {
  const auto bytes = [for_tokens = launcher.workspace_for](std::int64_t tokens) {
    return tokens > 0 ? for_tokens(tokens) : 0;
  };
  return {.weights = launcher.weights,
          .workspace_bytes = bytes(m),
          .rounding = launcher.choice.rounding,
          .fp8_sums = launcher.choice.fp8_sums,
          .config = launcher.choice.config,
          .workspace_for = bytes,
          .fallback = launcher.choice.fallback};
}

Quantized compress(Device& device, const Tensor& w, const Recipe& recipe, double density) {
  if (const auto reason = why_unpaired(recipe)) throw InputError(*reason);
  if (recipe.sparsity == Sparsity::block) return prune_blocks(device, w, density);
  if (recipe.sparsity == Sparsity::none) return quantize(device, w, recipe.weights);
  const Quantized pruned = prune_two_of_four(device, w);
  Quantized weights = quantize(device, pruned.codes, recipe.weights);
  weights.kept = pruned.kept;
  return weights;
}

void validate(const Problem& problem) {
  require_sizes(problem.m, problem.k, problem.n);
  if (const auto reason = why_unpaired(problem.recipe)) throw InputError(*reason);
  if (!is_activation_type(problem.dtype)) {
    throw InputError(fmt::format("recipes take f16, bf16 or f32, not {}", name_of(problem.dtype)));
  }
  if (problem.layer == Layer::mlp && (problem.bias || problem.n > INT_MAX / 2)) {
    throw InputError("an MLP has no bias, and an inner size below 2^30");
  }
  quant::require_density(problem.density);
}

Refusal refusal(const DeviceInfo& info, const Problem& problem) {
#if NIBBLEBENCH_HAS_CUDA
  if (info.kind == DeviceKind::cuda) return cuda::refusal(info, problem);
#endif
  return gemm::refusal(layout_for(info, problem));
}

std::vector<Config> configs(const DeviceInfo& info, const Problem& problem) {
  return problem.layer == Layer::mlp ? mlp_configs(info, problem) : configs_of(info, step_of(problem));
}

Prepared prepare(Device& device, const Problem& problem, const Quantized& weights, const Config& config) {
  require_single_product(problem);
  require_runnable(device.info(), problem);
  require_weights("weights", problem, weights);
  const Launcher launcher = prepare_step(device, step_of(problem), weights, {}, config);
  return checked(device.info(), problem, launcher.weights, launcher);
}

Prepared prepare(const DeviceInfo& info, const Problem& problem, const gemm::Layout& layout, const Config& config) {
  require_single_product(problem);
  const Launcher launcher = prepare_step(info, step_of(problem), layout, config);
  return checked(info, problem, {nullptr, DType::u8, 1, static_cast<std::int64_t>(gemm::packed_bytes(layout))},
                 launcher);
}

}  // namespace nibblebench::linear
