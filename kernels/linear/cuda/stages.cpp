#include "nibblebench/linear/cuda/stages.hpp"

#include "nibblebench/common/arguments.hpp"
#include "nibblebench/device/cuda/context.hpp"
#include "nibblebench/device/cuda/status.hpp"
#include "nibblebench/quantize/cuda/input_pass.hpp"

namespace nibblebench::linear::cuda {
namespace {

using quant::cuda::InputPass;

DType code_type(const gemm::Layout& layout) {
  if (layout.input == gemm::Input::numbers) return layout.number_type();
  return layout.input == gemm::Input::e4m3 ? DType::e4m3 : DType::u8;
}

View at(void* data, View shape) {
  shape.data = data;
  return shape;
}

std::size_t room_for(ConstView shape) { return aligned_size(shape.size() * size_of(shape.dtype)); }

}  // namespace

Stages::Stages(const Step& step, std::int64_t m, const gemm::Layout& layout)
    : format_(activations_at(step, m)),
      norm_(step.norm),
      fused_(step.fused),
      values_{nullptr, step.dtype, m, round_up(step.k, quant::cuda::kPassMultiple)},
      codes_{nullptr, code_type(layout), m, values_.cols} {
  codes_at_ = !format_.quantized() || (norm_ && !fused_) ? room_for(values_) : 0;
  scales_at_ = codes_at_ + room_for(codes_);
  peaks_at_ = scales_at_ + room_for({nullptr, DType::f32, m, format_.groups(step.k)});
  workspace_bytes_ =
      format_.quantized() ? peaks_at_ + room_for({nullptr, DType::f32, 1, quant::cuda::peak_count(m)}) : codes_at_;
}

ConstView Stages::product_shape() const { return format_.quantized() ? codes_ : values_; }

ProductInput Stages::enqueue(const Operands& operands, std::byte* workspace, Stream stream) const {
  if (!operands.x_scales.empty()) return take_quantized(operands, workspace, stream);
  ProductInput input{.x = operands.x, .stream = stream};
  Moments* moments = norm_ ? static_cast<Moments*>(operands.moments.data) : nullptr;
  const auto run = [&](InputPass pass) {
    if (moments != nullptr) pass.norm = {norm_->centres, norm_->epsilon, operands.norm_weight};
    launch_input_pass(pass, input.stream);
    input.x = pass.to;
    input.after_pass = input.stream.overlap = true;
    moments = nullptr;
  };

  if (format_.quantized() ? norm_ && !fused_ : norm_ || !has_aligned_rows(input.x)) {
    run({.x = input.x, .moments = moments, .to = at(workspace, values_)});
  }
  if (!format_.quantized()) return input;
  auto* const scales = reinterpret_cast<float*>(workspace + scales_at_);
  run({input.x, moments, format_, at(workspace + codes_at_, codes_), scales,
       reinterpret_cast<float*>(workspace + peaks_at_), codes_.rows});
  input.scales = {scales, 1, codes_.rows};
  input.one_scale = format_.group == kPerTensor;
  return input;
}

ProductInput Stages::take_quantized(const Operands& operands, std::byte* workspace, Stream stream) const {
  const ConstView& x = operands.x;
  const gemm::TokenScales scales{operands.x_scales.row<float>(), format_.group > 0 ? operands.x_scales.stride : 1, 1};
  if (has_aligned_rows(x)) return {.x = x, .scales = scales, .stream = stream};
  const ContextGuard context(stream.ordinal);
  const View copy = at(workspace + codes_at_, codes_);
  check_cuda(cudaMemsetAsync(copy.data, 0, copy.bytes(), native(stream)), "padding x");
  check_cuda(cudaMemcpy2DAsync(copy.data, copy.stride, x.data, x.rows > 1 ? x.stride : x.cols, x.cols, x.rows,
                               cudaMemcpyDeviceToDevice, native(stream)),
             "aligning x");
  stream.overlap = false;
  return {.x = copy, .scales = scales, .stream = stream};
}

}  // namespace nibblebench::linear::cuda
