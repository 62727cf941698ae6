#include "nibblebench/common/pipeline/wgmma_kernel_sm90.cuh"
#include "nibblebench/linear/cuda/half_formats.cuh"

namespace nibblebench::linear::cuda {

void launch_wgmma_f16(const Call& call, Stream stream) {
  with_half_format<__half>(call.packing, [&]<class F>(F) {
    pipeline::launch_wgmma<F>(call.info, call.operands, call.parameters, call.tiling, stream);
  });
}

}  // namespace nibblebench::linear::cuda
