#include "nibblebench/common/pipeline/wgmma_kernel_sm90.cuh"
#include "nibblebench/linear/cuda/sparse/formats.cuh"

namespace nibblebench::linear::cuda::sparse {

void launch_wgmma(const Call& call, Stream stream) {
  with_format(call, [&]<class F>(F) {
    pipeline::launch_wgmma<F>(call.info, call.operands, call.parameters, call.tiling, stream);
  });
}

}  // namespace nibblebench::linear::cuda::sparse
