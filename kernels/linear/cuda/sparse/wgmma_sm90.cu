#include "nibblebench/common/pipeline/wgmma_kernel_sm90.cuh"
#include "nibblebench/linear/cuda/sparse/formats.cuh"

namespace nibblebench::linear::cuda::sparse {

void launch_wgmma(const Call& call, Stream stream) {
  const auto launch_as = [&]<class F>(F) {
    pipeline::launch_wgmma<F>(call.info, call.operands, call.parameters, call.tiling, stream);
  };
  call.kind == Kind::fp8 ? launch_as(Format<Kind::fp8, Fp8>()) : with_format(call, launch_as);
}

}  // namespace nibblebench::linear::cuda::sparse
