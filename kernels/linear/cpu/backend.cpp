// On a CPU quantized activations are held in f32: integers as they are, with a scale for each token, and floats as the
// values that they stand for.
#include "nibblebench/linear/backend.hpp"

#include <algorithm>
#include <span>

#include "nibblebench/common/arguments.hpp"
#include "nibblebench/gemm/cpu/panel_gemm.hpp"
#include "nibblebench/quantize/cpu/rows.hpp"

namespace nibblebench::linear::cpu {
namespace {

using quant::Range;

/// `scales` is null where the product takes values.
void normalize_and_quantize(const Step& step, const Operands& operands, View staged, float* scales, int threads) {
  const Format format = activations_at(step, staged.rows);
  const auto row = [&](std::int64_t token) { return std::span(staged.row<float>(token), step.k); };
  const bool per_tensor = format.quantized() && format.group == kPerTensor && format.static_scale == 0;
  const bool one_pass = step.fused && !per_tensor;
  Range whole;
  const auto quantize_row = [&](std::int64_t token) {
    if (scales != nullptr) {
      const Range range = per_tensor ? whole : quant::cpu::range_of(row(token));
      scales[token] = quant::cpu::round_to_numbers(row(token), format, step.dtype, range);
    } else if (per_tensor) {
      quant::cpu::round_to_codes(row(token), format, step.dtype, whole);
    } else if (format.quantized()) {
      quant::cpu::round_to_codes(row(token), format, step.dtype);
    }
  };
  simd::for_each_row(staged, threads, [&](std::int64_t token) {
    simd::load_row(operands.x.slice_rows(token, 1), row(token).data());
    if (step.norm) {
      const quant::Norm norm{step.norm->centres, step.norm->epsilon, operands.norm_weight};
      *operands.moments.row<Moments>(token) = quant::cpu::normalize(row(token), step.dtype, norm);
    }
    if (one_pass) quantize_row(token);
    if (!per_tensor) return;
    const Range range = quant::cpu::range_of(row(token));
#pragma omp critical
    whole.merge(range);
  });
  if (!one_pass) simd::for_each_row(staged, threads, quantize_row);
}

void take_quantized(const Step& step, const Operands& operands, View staged, float* scales, int threads) {
  const std::int64_t length = packed_activations(step).group_length(step.k);
  simd::for_each_row(staged, threads, [&](std::int64_t token) {
    const auto* const given = operands.x_scales.row<float>(token);
    if (scales != nullptr) scales[token] = *given;
    for (std::int64_t k = 0; k < step.k; ++k) {
      staged.row<float>(token)[k] = load(operands.x, token, k) * (scales != nullptr ? 1 : given[k / length]);
    }
  });
}

/// Of x as the product takes it, unless that is x itself, and then of a scale for each token.
std::size_t staged_bytes(const Step& step, std::int64_t m) {
  if (!step.norm && !activations_at(step, m).quantized()) return 0;
  return aligned_size(static_cast<std::int64_t>(checked_bytes(DType::f32, m, step.k + 1)));
}

}  // namespace

Launcher prepare(const DeviceInfo& info, const Step& step, const gemm::Layout& layout, const Config& config) {
  const Config chosen = gemm::choose(info, layout, {step.m}, config).config;
  const auto launch = [=](const Operands& operands, Stream stream) {
    const std::int64_t m = operands.x.rows;
    const int threads = std::max(stream.threads, 1);
    const Ending ending(step, step.fused);
    const std::size_t used = staged_bytes(step, m);
    std::byte* const workspace = operands.workspace.row<std::byte>() + ending.workspace_bytes(m);
    const View staged{workspace, DType::f32, m, step.k};
    const bool as_numbers = activations_at(step, m).code == Code::integer;
    float* const scales = as_numbers ? staged.row<float>(m) : nullptr;
    if (used > 0) {
      (operands.x_scales.empty() ? normalize_and_quantize : take_quantized)(step, operands, staged, scales, threads);
    }
    const gemm::Arguments product{.x = used > 0 ? staged : operands.x,
                                  .weights = operands.weights.data,
                                  .bias = operands.bias,
                                  .workspace = workspace + used,
                                  .x_scales = {scales}};
    gemm::multiply(info, layout, ending.completed(product, operands), stream, m == step.m ? chosen : "");
    ending.finish(info.kind, operands, stream);
  };
  const auto workspace_for = [=](std::int64_t m) {
    return Ending(step, step.fused).workspace_bytes(m) + staged_bytes(step, m) +
           gemm::workspace_bytes(info, layout, {nullptr, DType::f32, m, step.k});
  };
  return {{chosen}, launch, workspace_for};
}

}  // namespace nibblebench::linear::cpu
