#include "nibblebench/common/pipeline/wgmma_kernel_sm90.cuh"
#include "nibblebench/w4a16/cuda/format.cuh"

namespace nibblebench::w4a16::cuda {

void launch_wgmma(const DeviceInfo& info, const Call& call) {
  with_format(call, [&]<class F>(F) {
    pipeline::launch_wgmma<F>(info, call.operands, call.parameters, call.tiling, call.stream);
  });
}

}  // namespace nibblebench::w4a16::cuda
