#include "nibblebench/common/pipeline/wgmma_kernel_sm90.cuh"
#include "nibblebench/linear/cuda/sparse/formats.cuh"

namespace nibblebench::linear::cuda::sparse {

void launch_wgmma(const Call& call, Stream stream) {
  const auto run = [&]<class F>(F) {
    pipeline::launch_wgmma<F>(call.info, call.operands, call.parameters, call.tiling, stream);
  };
  call.kind == Kind::fp8 ? run(Format<Kind::fp8, Fp8>()) : with_portable_format(call, run);
}

}  // namespace nibblebench::linear::cuda::sparse
