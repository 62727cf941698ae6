// What a step is on either device.
#include <algorithm>

#include "nibblebench/common/arguments.hpp"
#include "nibblebench/linear/backend.hpp"

namespace nibblebench::linear {
namespace {

/// Back ends see at least one token.
Step with_a_token(Step step) {
  step.m = std::max<std::int64_t>(step.m, 1);
  return step;
}

[[maybe_unused]] Tensor interleaved(Device& device, const Tensor& even, const Tensor& odd) {
  Tensor both = device.allocate(even.dtype, 2 * even.rows, even.cols);
  const View pairs{both.data, both.dtype, even.rows, 2 * even.cols};
  device.copy(pairs.slice_cols(0, even.cols), even);
  device.copy(pairs.slice_cols(even.cols, even.cols), odd);
  return both;
}

}  // namespace

Step step_of(const Problem& problem) {
  return {problem, problem.has_norm() ? std::optional(quant::Norm()) : std::nullopt, problem.output_activation()};
}

std::vector<Config> configs_of(const DeviceInfo& info, const Step& step) {
#if NIBBLEBENCH_HAS_CUDA
  if (info.kind == DeviceKind::cuda) return cuda::configs(info, with_a_token(step));
#endif
  return gemm::configs(info, layout_for(info, step), {with_a_token(step).m});
}

Launcher prepare_step(const DeviceInfo& info, const Step& step, const gemm::Layout& layout, const Config& config) {
  gemm::require_device(info, layout);
#if NIBBLEBENCH_HAS_CUDA
  if (info.kind == DeviceKind::cuda) return cuda::prepare(info, with_a_token(step), layout, config);
#endif
  return cpu::prepare(info, with_a_token(step), layout, config);
}

Launcher prepare_step(Device& device, const Step& step, const Quantized& weights, const Quantized& up,
                      const Config& config) {
#if NIBBLEBENCH_HAS_CUDA
  if (device.info().kind == DeviceKind::cuda && cuda::is_baseline(step)) {
    const Tensor w = step.gating ? interleaved(device, weights.codes, up.codes) : weights.codes;
    return cuda::prepare_baseline(device, with_a_token(step), w, config);
  }
#endif
  const gemm::Packed packed = gemm::pack(device, view_of(weights), packed_activations(step), view_of(up));
  Launcher launcher = prepare_step(device.info(), step, packed.layout, config);
  const bool in_panels = launcher.choice.config.starts_with(cuda::kPanels);
  launcher.weights = in_panels ? gemm::into_panels(device, packed) : packed.data;
  launcher.tile_rows = gemm::tile_rows(packed.layout);
  return launcher;
}

std::size_t Ending::workspace_bytes(std::int64_t m) const {
  if (in_epilogue_ || !step_.combines()) return 0;
  return aligned_size(static_cast<std::int64_t>(checked_bytes(step_.dtype, m, step_.n)));
}

View Ending::sums(const Operands& operands) const {
  if (in_epilogue_ || !step_.combines()) return operands.y;
  return {operands.workspace.data, step_.dtype, operands.y.rows, step_.n};
}

gemm::Arguments Ending::completed(gemm::Arguments product, const Operands& operands) const {
  product.y = sums(operands);
  if (!in_epilogue_) return product;
  product.activation = step_.activation;
  product.gating = step_.gating;
  product.residual = operands.residual;
  product.next_weights = operands.next_weights;
  return product;
}

void Ending::finish(DeviceKind kind, const Operands& operands, Stream stream) const {
  if (in_epilogue_ || (step_.activation == Activation::none && !step_.combines())) return;
  stream.overlap = true;
  gemm::finish(kind, {sums(operands), operands.y, step_.activation, step_.gating, operands.residual}, stream);
}

}  // namespace nibblebench::linear
