#include "nibblebench/common/pipeline/wgmma_kernel_sm90.cuh"
#include "nibblebench/linear/cuda/int8_formats.cuh"

namespace nibblebench::linear::cuda {

void launch_wgmma_int8(const Call& call, Stream stream) {
  with_int8_format(call.packing, [&]<class F>(F) {
    pipeline::launch_wgmma<F>(call.info, call.operands, call.parameters, call.tiling, stream);
  });
}

}  // namespace nibblebench::linear::cuda
