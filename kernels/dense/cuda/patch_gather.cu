#include "nibblebench/common/cuda/launch.cuh"
#include "nibblebench/dense/cuda/patch_gather.hpp"
#include "nibblebench/dense/patch_index.hpp"

namespace nibblebench::dense::cuda {
namespace {

constexpr unsigned kThreads = 128;

/// A thread has this many loads in flight, so that a usual patch costs one trip to memory.
constexpr unsigned kLoads = 6;

/// A block to a patch.
template <class Bits>
__global__ void __launch_bounds__(kThreads) gather_kernel(patch::PatchIndex<unsigned> index, unsigned inputs,
                                                          const Bits* x, std::int64_t stride, View patches) {
  Bits* const row = patches.row<Bits>(blockIdx.x);
  await_previous_kernel();
  for (unsigned first = threadIdx.x; first < patches.cols; first += kLoads * kThreads) {
    Bits values[kLoads];
#pragma unroll
    for (unsigned i = 0; i < kLoads; ++i) {
      const unsigned k = first + i * kThreads;
      const patch::Pixel pixel = index.pixel(blockIdx.x, k);
      values[i] = k < inputs ? x[pixel.row * stride + pixel.col] : Bits{0};
    }
#pragma unroll
    for (unsigned i = 0; i < kLoads; ++i) {
      if (first + i * kThreads < patches.cols) row[first + i * kThreads] = values[i];
    }
  }
}

template <class Bits>
void gather_as(const patch::Problem& problem, ConstView x, View patches, Stream stream) {
  launch(gather_kernel<Bits>, {.grid = dim3(patches.rows), .threads = kThreads}, stream,
         patch::PatchIndex<unsigned>(problem), static_cast<unsigned>(problem.k()), x.row<Bits>(), x.stride, patches);
}

}  // namespace

void gather_patches(const patch::Problem& problem, ConstView x, View patches, Stream stream) {
  if (problem.dtype == DType::f32) return gather_as<std::uint32_t>(problem, x, patches, stream);
  gather_as<std::uint16_t>(problem, x, patches, stream);
}

}  // namespace nibblebench::dense::cuda
