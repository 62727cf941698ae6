#include "nibblebench/common/pipeline/wgmma_kernel_sm90.cuh"
#include "nibblebench/linear/cuda/half_formats.cuh"

namespace nibblebench::linear::cuda {

void launch_wgmma_bf16(const Call& call, Stream stream) {
  with_half_format<__nv_bfloat16>(call.packing, [&]<class F>(F) {
    pipeline::launch_wgmma<F>(call.info, call.operands, call.parameters, call.tiling, stream);
  });
}

}  // namespace nibblebench::linear::cuda
