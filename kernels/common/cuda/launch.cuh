#pragma once

#include <array>
#include <cstddef>

#include "nibblebench/device/cuda/status.hpp"

namespace nibblebench {

struct LaunchShape {
  dim3 grid;
  int threads = 0;
  std::size_t shared_bytes = 0;
  int cluster = 1;  ///< Blocks along x; more than one needs sm_90.
};

/// Enqueues a kernel. As `stream.overlap` lets it start early, it must call await_previous_kernel.
template <class... Parameters, class... Arguments>
void launch(void (*kernel)(Parameters...), const LaunchShape& shape, Stream stream, const Arguments&... arguments) {
  constexpr std::size_t kSharedWithoutOptIn = 32 << 10;  // of 48 KiB, leaving room for static variables
  if (shape.shared_bytes > kSharedWithoutOptIn) {
    // Always the device's whole allowance, so that threads launching different shapes cannot lower each other's.
    check_cuda(cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize,
                                    dynamic_shared_limit(reinterpret_cast<const void*>(kernel))),
               "reserving shared memory");
  }
  std::array<cudaLaunchAttribute, 2> attributes{};
  unsigned count = 0;
  if (stream.overlap) {
    attributes[count].id = cudaLaunchAttributeProgrammaticStreamSerialization;
    attributes[count++].val.programmaticStreamSerializationAllowed = 1;
  }
  if (shape.cluster > 1) {
    attributes[count].id = cudaLaunchAttributeClusterDimension;
    attributes[count++].val.clusterDim = {static_cast<unsigned>(shape.cluster), 1, 1};
  }
  const cudaLaunchConfig_t config{shape.grid,     dim3(shape.threads), shape.shared_bytes,
                                  native(stream), attributes.data(),   count};
  check_cuda(cudaLaunchKernelEx(&config, kernel, arguments...), "launching a kernel");
}

/// Lets the next overlapped kernel start loading its constants.
__device__ inline void release_next_kernel() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.launch_dependents;");
#endif
}

/// Must come before any access to memory that the previous kernel may use, constants aside.
__device__ inline void await_previous_kernel() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
}

}  // namespace nibblebench
