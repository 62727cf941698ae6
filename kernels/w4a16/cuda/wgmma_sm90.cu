#include "nibblebench/w4a16/cuda/wgmma_sm90.cuh"

namespace nibblebench::w4a16::cuda {

void launch_wgmma(const Operands& operands, const Tiling& tiling, Stream stream) {
  with_format(operands, [&]<class F>(F) { launch_wgmma_as(wgmma_kernel_for<F>(tiling), operands, tiling, stream); });
}

}  // namespace nibblebench::w4a16::cuda
