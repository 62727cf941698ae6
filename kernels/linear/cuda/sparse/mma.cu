#include "nibblebench/common/for_each.hpp"
#include "nibblebench/common/pipeline/mma_kernel.cuh"
#include "nibblebench/linear/cuda/sparse/formats.cuh"

namespace nibblebench {

template void for_each_on_cuda(Stream, std::int64_t, std::int64_t, const linear::cuda::sparse::PackLane&);

void linear::cuda::sparse::launch_mma(const Call& call, Stream stream) {
  with_format(call, [&]<class F>(F) { pipeline::launch_mma<F>(call.operands, call.parameters, call.tiling, stream); });
}

}  // namespace nibblebench
