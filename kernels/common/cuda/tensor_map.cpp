#include "nibblebench/common/cuda/tensor_map.hpp"

#include <cudaTypedefs.h>
#include <fmt/format.h>

#include <array>

#include "nibblebench/core/errors.hpp"
#include "nibblebench/device/cuda/status.hpp"

namespace nibblebench::sm90 {
namespace {

// Looked up at run time, so that the program links and starts without a driver.
PFN_cuTensorMapEncodeTiled_v12000 find_encoder() {
  void* function = nullptr;
  check_cuda(cudaGetDriverEntryPointByVersion("cuTensorMapEncodeTiled", &function, 12000, cudaEnableDefault),
             "finding cuTensorMapEncodeTiled");
  if (function == nullptr) throw DeviceError("the driver has no cuTensorMapEncodeTiled");
  return reinterpret_cast<PFN_cuTensorMapEncodeTiled_v12000>(function);
}

// A driver call needs a context, which the runtime gives a new thread only when it first needs one itself.
void bind_context() {
  int ordinal = 0;
  check_cuda(cudaGetDevice(&ordinal), "finding the current GPU");
  check_cuda(cudaSetDevice(ordinal), "selecting the GPU");
}

}  // namespace

CUtensorMap map_swizzled_boxes(ConstView matrix, int box_rows) {
  static const auto encode = find_encoder();
  bind_context();
  const std::array sizes{static_cast<cuuint64_t>(matrix.cols), static_cast<cuuint64_t>(matrix.rows)};
  const auto pitch = static_cast<cuuint64_t>(matrix.rows > 1 ? matrix.stride : round_up(matrix.cols, 8)) * 2;
  const std::array<cuuint32_t, 2> box{64, static_cast<cuuint32_t>(box_rows)};
  const std::array<cuuint32_t, 2> every_element{1, 1};
  CUtensorMap map;
  const CUresult status =
      encode(&map, CU_TENSOR_MAP_DATA_TYPE_UINT16, 2, const_cast<void*>(matrix.data), sizes.data(), &pitch, box.data(),
             every_element.data(), CU_TENSOR_MAP_INTERLEAVE_NONE, CU_TENSOR_MAP_SWIZZLE_128B,
             CU_TENSOR_MAP_L2_PROMOTION_L2_256B, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE);
  if (status != CUDA_SUCCESS) {
    throw DeviceError(
        fmt::format("mapping {} for the copy engine: error {}", describe(matrix), static_cast<int>(status)));
  }
  return map;
}

}  // namespace nibblebench::sm90
