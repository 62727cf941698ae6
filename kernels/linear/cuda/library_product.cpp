#include "nibblebench/linear/cuda/library_product.hpp"

#include <climits>

#include "nibblebench/common/arguments.hpp"

namespace nibblebench::linear::cuda {
namespace {

using Scaling = LtProduct::Scaling;

constexpr int kFirstWithFp8 = 89;

template <class T>
const T* or_any(const T* address) {
  return address != nullptr ? address : static_cast<const T*>(LtProduct::any_address());
}

}  // namespace

bool LibraryProduct::may_take(const DeviceInfo& info, const gemm::Layout& layout) {
  return info.compute_capability >= kFirstWithFp8 && !info.portable && layout.is_dense(Code::e4m3) &&
         layout.input == gemm::Input::e4m3 && layout.n % LtProduct::kAlignment == 0 &&
         !(layout.gated && layout.format.group > 0);
}

LibraryProduct::LibraryProduct(const DeviceInfo& info, const gemm::Layout& layout)
    : layout_(layout), parts_(gemm::row_major_parts(layout)), product_(info.ordinal) {}

LtProduct::Operands LibraryProduct::operands_of(const ProductInput& input, const Arguments& arguments) const {
  const auto* const weights = or_any(arguments.weights.row<std::byte>());
  Scaling scaling =
      input.one_scale && layout_.format.group == kPerTensor && !layout_.gated ? Scaling::tensor : Scaling::rows;
  if (layout_.format.group > 0) scaling = Scaling::blocks;
  return {input.x,
          {weights, DType::e4m3, layout_.n, input.x.cols, parts_.pitch},
          arguments.bias.empty() ? nullptr : or_any(arguments.bias.data),
          arguments.y,
          scaling,
          reinterpret_cast<const float*>(weights + parts_.scales_at),
          or_any(input.scales.data)};
}

bool LibraryProduct::takes(const ProductInput& input, const Arguments& arguments) const {
  const LtProduct::Operands operands = operands_of(input, arguments);
  const std::int64_t m = operands.x.rows;
  const auto aligned = [](const void* address) {
    return reinterpret_cast<std::uintptr_t>(address) % LtProduct::kAlignment == 0;
  };
  const auto near = [](ConstView view) { return view.rows == 1 || view.stride * size_of(view.dtype) <= INT_MAX; };
  const bool scales_fit = operands.scaling != Scaling::blocks ||
                          (m % 4 == 0 && input.scales.token_stride == 1 && input.scales.block_stride == m);
  return has_aligned_rows(operands.y) && near(operands.x) && near(operands.y) && aligned(operands.bias) &&
         aligned(operands.x_scales) && scales_fit && product_.favourite(operands).has_value();
}

void LibraryProduct::multiply(const ProductInput& input, const Arguments& arguments, void* workspace) const {
  const LtProduct::Operands operands = operands_of(input, arguments);
  product_.multiply(product_.favourite(operands).value(), operands, workspace, input.stream);
}

}  // namespace nibblebench::linear::cuda
