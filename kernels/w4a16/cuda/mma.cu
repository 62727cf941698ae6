#include "nibblebench/common/pipeline/mma_kernel.cuh"
#include "nibblebench/w4a16/cuda/format.cuh"

namespace nibblebench::w4a16::cuda {

void launch_mma(const Call& call) {
  with_format(call,
              [&]<class F>(F) { pipeline::launch_mma<F>(call.operands, call.parameters, call.tiling, call.stream); });
}

}  // namespace nibblebench::w4a16::cuda
