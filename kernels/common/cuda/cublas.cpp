#include "nibblebench/common/cuda/cublas.hpp"

#include <fmt/format.h>

#include <utility>

#include "nibblebench/core/errors.hpp"
#include "nibblebench/device/cuda/status.hpp"

namespace nibblebench {
namespace {

std::shared_ptr<void> allocate_workspace() {
  void* data = nullptr;
  check_cuda(cudaMalloc(&data, kCublasWorkspaceBytes), "allocating cuBLAS's workspace");
  return {data, cudaFree};
}

cublasHandle_t create_handle() {
  cublasHandle_t handle = nullptr;
  check_cublas(cublasCreate(&handle), "starting cuBLAS");
  return handle;
}

int narrow(std::int64_t size) {
  if (!std::in_range<int>(size)) throw InputError(fmt::format("a size or stride of {} is too large for cuBLAS", size));
  return static_cast<int>(size);
}

int leading_dimension(ConstView view) { return narrow(view.rows > 1 ? view.stride : view.cols); }

}  // namespace

void check_cublas(cublasStatus_t status, std::string_view action) {
  if (status == CUBLAS_STATUS_SUCCESS) return;
  const std::string message = fmt::format("{}: {}", action, cublasGetStatusString(status));
  if (status == CUBLAS_STATUS_ALLOC_FAILED) throw OutOfMemory(message);
  throw DeviceError(message);
}

cudaDataType cuda_type(DType dtype) {
  if (dtype == DType::f32) return CUDA_R_32F;
  return dtype == DType::f16 ? CUDA_R_16F : CUDA_R_16BF;
}

Cublas::Cublas() : workspace_(allocate_workspace()), handle_(create_handle(), cublasDestroy) {
  check_cublas(cublasSetMathMode(handle_.get(), CUBLAS_MATH_DISALLOW_REDUCED_PRECISION_REDUCTION),
               "keeping cuBLAS's split sums in f32");
}

void Cublas::multiply(ConstView x, ConstView weights, WeightLayout layout, View y, Stream stream, View scratch) const {
  if (y.empty()) return;
  if (y.rows > 1 && !(std::in_range<int>(x.stride) && std::in_range<int>(y.stride))) {
    // cuBLAS's strides have 32 bits. Rows so far apart can only be few.
    for (std::int64_t row = 0; row < y.rows; ++row)
      multiply(x.slice_rows(row, 1), weights, layout, y.slice_rows(row, 1), stream, scratch);
    return;
  }
  void* workspace = scratch.data;
  std::size_t room = scratch.contiguous() ? scratch.bytes() : 0;
  if (workspace == nullptr || std::align(256, kCublasWorkspaceBytes, workspace, room) == nullptr) {
    workspace = workspace_.get();
  }
  const std::lock_guard lock(handle_in_use_);
  check_cublas(cublasSetStream(handle_.get(), native(stream)), "setting cuBLAS's stream");
  // Setting the stream drops the workspace.
  check_cublas(cublasSetWorkspace(handle_.get(), workspace, kCublasWorkspaceBytes), "setting cuBLAS's workspace");
  const float one = 1;
  const float zero = 0;
  // cuBLAS is column-major, so it computes yᵀ = w·xᵀ.
  check_cublas(
      cublasGemmEx(handle_.get(), layout == WeightLayout::nk ? CUBLAS_OP_T : CUBLAS_OP_N, CUBLAS_OP_N, narrow(y.cols),
                   narrow(y.rows), narrow(x.cols), &one, weights.data, cuda_type(weights.dtype),
                   leading_dimension(weights), x.data, cuda_type(x.dtype), leading_dimension(x), &zero, y.data,
                   cuda_type(y.dtype), leading_dimension(y), CUBLAS_COMPUTE_32F, CUBLAS_GEMM_DEFAULT),
      "multiplying with cuBLAS");
}

}  // namespace nibblebench
