#include "nibblebench/linear/cuda/stages.hpp"

#include "nibblebench/common/pipeline/operands.hpp"

namespace nibblebench::linear::cuda {
namespace {

DType code_type(Encoding encoding) { return encoding == Encoding::numbers ? DType::bf16 : DType::u8; }

View padded_like(ConstView x, DType dtype, void* data) { return {data, dtype, x.rows, round_up(x.cols, kPieceInputs)}; }

}  // namespace

Stages::Stages(const DeviceInfo& info, const Problem& problem, Encoding encoding)
    : format_(problem.activations()),
      encoding_(encoding),
      has_norm_(problem.has_norm()),
      fused_(problem.fused),
      can_overlap_(info.compute_capability >= 90) {
  const std::int64_t elements = problem.m * round_up(problem.k, kPieceInputs);
  const bool has_values = !format_.quantized() || (has_norm_ && !fused_);
  codes_ = has_values ? aligned_size(elements * size_of(problem.dtype)) : 0;
  scales_ = codes_ + aligned_size(elements * size_of(code_type(encoding)));
  peaks_ = scales_ + aligned_size(problem.m * size_of(DType::f32));
  workspace_bytes_ = format_.quantized() ? peaks_ + aligned_size(peak_count(problem.m) * size_of(DType::f32)) : codes_;
}

ProductInput Stages::before(const Arguments& arguments, Stream stream) const {
  stream.overlap = stream.overlap && can_overlap_;
  auto* workspace = arguments.workspace.row<std::byte>();
  ConstView x = arguments.x;
  Moments* moments = has_norm_ ? static_cast<Moments*>(arguments.moments.data) : nullptr;
  const auto enqueue = [&](const InputPass& pass) {
    launch_input_pass(pass, can_overlap_, stream);
    stream.overlap = can_overlap_;
    x = pass.to;
    moments = nullptr;
  };

  if (format_.quantized() ? has_norm_ && !fused_ : has_norm_ || !pipeline::has_aligned_rows(x)) {
    enqueue({.x = x, .moments = moments, .to = padded_like(x, x.dtype, workspace)});
  }
  if (!format_.quantized()) return {x, nullptr, stream};
  auto* scales = reinterpret_cast<float*>(workspace + scales_);
  enqueue({x, moments, format_, encoding_, padded_like(x, code_type(encoding_), workspace + codes_), scales,
           reinterpret_cast<float*>(workspace + peaks_)});
  return {x, scales, stream};
}

void Stages::after(ConstView result, View y, bool has_sigmoid, Stream stream) const {
  const bool sigmoid = has_norm_ && !has_sigmoid;
  stream.overlap = can_overlap_;
  if (sigmoid || result.data != y.data) launch_output_pass(result, y, sigmoid, stream);
}

}  // namespace nibblebench::linear::cuda
