#include "nibblebench/linear/cuda/fp8_product.hpp"

#include <cublasLt.h>

#include <memory>

#include "nibblebench/common/cuda/cublas.hpp"
#include "nibblebench/common/for_each.hpp"
#include "nibblebench/device/cuda/status.hpp"
#include "nibblebench/linear/cuda/packers.hpp"
#include "nibblebench/linear/cuda/stages.hpp"

namespace nibblebench::linear::cuda {
namespace {

// cuBLASLt wants this of N and K, and of the addresses and pitches in bytes.
constexpr int kAlignment = 16;
constexpr bool kHasRowScales = CUBLAS_VERSION >= 120900;

cublasLtHandle_t create_handle() {
  cublasLtHandle_t handle = nullptr;
  check_cublas(cublasLtCreate(&handle), "starting cuBLASLt");
  return handle;
}

// cuBLASLt is column-major, so it sees the transpose.
cublasLtMatrixLayoutOpaque_t layout_of(ConstView matrix) {
  cublasLtMatrixLayoutOpaque_t layout;
  const cudaDataType type = matrix.dtype == DType::u8 ? CUDA_R_8F_E4M3 : cuda_type(matrix.dtype);
  check_cublas(
      cublasLtMatrixLayoutInit(&layout, type, matrix.cols, matrix.rows, matrix.rows > 1 ? matrix.stride : matrix.cols),
      "describing a matrix to cuBLASLt");
  return layout;
}

struct Operands {
  ConstView w;
  ConstView x;
  View y;
  const void* channel_scales;
  const void* token_scales;
};

// yᵀ = w·xᵀ in cuBLASLt's terms. Sums leave the tensor cores for f32 at every step: fast accumulation is off.
struct Matmul {
  cublasLtMatmulDescOpaque_t operation;
  cublasLtMatrixLayoutOpaque_t w;
  cublasLtMatrixLayoutOpaque_t x;
  cublasLtMatrixLayoutOpaque_t y;

  Matmul(const Operands& operands, [[maybe_unused]] bool row_scales)
      : w(layout_of(operands.w)), x(layout_of(operands.x)), y(layout_of(operands.y)) {
    check_cublas(cublasLtMatmulDescInit(&operation, CUBLAS_COMPUTE_32F, CUDA_R_32F), "describing an fp8 product");
    set(CUBLASLT_MATMUL_DESC_TRANSA, CUBLAS_OP_T);
    set(CUBLASLT_MATMUL_DESC_A_SCALE_POINTER, operands.channel_scales);
    set(CUBLASLT_MATMUL_DESC_B_SCALE_POINTER, operands.token_scales);
#if CUBLAS_VERSION >= 120900
    if (row_scales) {
      set(CUBLASLT_MATMUL_DESC_A_SCALE_MODE, CUBLASLT_MATMUL_MATRIX_SCALE_OUTER_VEC_32F);
      set(CUBLASLT_MATMUL_DESC_B_SCALE_MODE, CUBLASLT_MATMUL_MATRIX_SCALE_OUTER_VEC_32F);
    }
#endif
  }

  template <class Value>
  void set(cublasLtMatmulDescAttributes_t attribute, Value value) {
    check_cublas(cublasLtMatmulDescSetAttribute(&operation, attribute, &value, sizeof(Value)),
                 "describing an fp8 product");
  }
};

// The packed weights are the codes, padded with zeros, and then a scale for each of their rows.
class Fp8Product {
 public:
  Fp8Product(const DeviceInfo& info, const Problem& problem)
      : stages_(info, problem, Encoding::bytes),
        handle_(create_handle(), cublasLtDestroy),
        row_scales_(problem.recipe.weights.group != kPerTensor),
        codes_{nullptr, DType::u8, round_up(problem.n, kAlignment), round_up(problem.k, kAlignment)},
        aligned_y_{nullptr, problem.dtype, problem.m, codes_.rows} {}

  Tensor pack(Device& device, const Quantized& weights) const {
    const std::size_t bytes = scales_offset() + codes_.rows * sizeof(float);
    Tensor packed = device.allocate(DType::u8, 1, static_cast<std::int64_t>(bytes));
    device.fill_bytes(packed, 0);
    device.copy({packed.data, DType::u8, weights.codes.rows, weights.codes.cols, codes_.cols}, weights.codes);
    auto* scales = reinterpret_cast<float*>(packed.row<std::byte>() + scales_offset());
    for_each_on_cuda(device.stream(), 1, codes_.rows, PackChannelScale{view_of(weights), scales});
    return packed;
  }

  // Returns whether there is one. The heuristic wants addresses for the scales, but does not read them.
  bool choose_algorithm(const void* any_address) {
    if (row_scales_ && !kHasRowScales) return false;
    const ConstView x{nullptr, DType::u8, aligned_y_.rows, codes_.cols};
    Matmul matmul({codes_, x, aligned_y_, any_address, any_address}, row_scales_);
    cublasLtMatmulPreferenceOpaque_t preference;
    check_cublas(cublasLtMatmulPreferenceInit(&preference), "asking cuBLASLt for a kernel");
    const auto prefer = [&](cublasLtMatmulPreferenceAttributes_t attribute, auto value) {
      check_cublas(cublasLtMatmulPreferenceSetAttribute(&preference, attribute, &value, sizeof(value)),
                   "asking cuBLASLt for a kernel");
    };
    prefer(CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, std::uint64_t{kCublasWorkspaceBytes});
    prefer(CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK, std::uint32_t{CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE});
    prefer(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, std::uint32_t{kAlignment});
    prefer(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES, std::uint32_t{kAlignment});
    int found = 0;
    const cublasStatus_t status = cublasLtMatmulAlgoGetHeuristic(
        handle_.get(), &matmul.operation, &matmul.w, &matmul.x, &matmul.y, &matmul.y, &preference, 1, &chosen_, &found);
    if (status != CUBLAS_STATUS_NOT_SUPPORTED) check_cublas(status, "asking cuBLASLt for a kernel");
    return found > 0;
  }

  // The stages' part, room for a y that cuBLASLt can write, and cuBLASLt's own part.
  [[nodiscard]] std::size_t workspace_bytes() const { return library_offset() + chosen_.workspaceSize; }

  void launch(const Arguments& arguments, Stream stream) const {
    auto* workspace = arguments.workspace.row<std::byte>();
    const auto* weights = arguments.weights.row<std::byte>();
    const ProductInput input = stages_.before(arguments, stream);
    const View y = can_write(arguments.y) ? arguments.y : at(workspace + stages_.workspace_bytes(), aligned_y_);
    Matmul matmul({codes_, input.x, y, weights + scales_offset(), input.token_scales}, row_scales_);
    const float one = 1;
    const float zero = 0;
    check_cublas(cublasLtMatmul(handle_.get(), &matmul.operation, &one, weights, &matmul.w, input.x.data, &matmul.x,
                                &zero, y.data, &matmul.y, y.data, &matmul.y, &chosen_.algo,
                                workspace + library_offset(), chosen_.workspaceSize, native(stream)),
                 "multiplying fp8 with cuBLASLt");
    stages_.after(y, arguments.y, false, stream);
  }

 private:
  static View at(void* data, View shape) {
    shape.data = data;
    return shape;
  }

  [[nodiscard]] bool can_write(View y) const {
    return y.cols == codes_.rows && reinterpret_cast<std::uintptr_t>(y.data) % kAlignment == 0 &&
           y.stride % kAlignment == 0 && y.stride * size_of(y.dtype) <= INT32_MAX;
  }

  [[nodiscard]] std::size_t scales_offset() const { return aligned_size(codes_.size()); }

  [[nodiscard]] std::size_t library_offset() const {
    return stages_.workspace_bytes() + aligned_size(aligned_y_.size() * size_of(aligned_y_.dtype));
  }

  Stages stages_;
  std::unique_ptr<cublasLtContext, decltype(&cublasLtDestroy)> handle_;
  bool row_scales_;
  View codes_;
  View aligned_y_;
  cublasLtMatmulHeuristicResult_t chosen_{};
};

}  // namespace

std::optional<Prepared> prepare_fp8_product(Device& device, const Problem& problem, const Quantized& weights) {
  const auto product = std::make_shared<Fp8Product>(device.info(), problem);
  if (!product->choose_algorithm(weights.codes.data)) return std::nullopt;
  return Prepared{
      .weights = product->pack(device, weights),
      .workspace_bytes = product->workspace_bytes(),
      .fp8_sums = true,
      .launch = [product](const Arguments& arguments, Stream stream) { product->launch(arguments, stream); }};
}

}  // namespace nibblebench::linear::cuda
