// The end of the epilogue as a kernel of its own: after a library's product, and in a layer that is not fused.
#include <algorithm>

#include "nibblebench/common/cuda/launch.cuh"
#include "nibblebench/common/cuda/vector.cuh"
#include "nibblebench/gemm/cuda/backend.hpp"
#include "nibblebench/gemm/epilogue/gating.cuh"

namespace nibblebench::gemm::cuda {
namespace {

template <class T>
__device__ inline Vector<T> load_at(const ConstView& view, std::int64_t token, std::int64_t first) {
  return Vector<T>::load(view.row<T>(token) + first, static_cast<int>(view.cols - first));
}

template <class T>
__device__ inline Vector<T> gated(const OutputPass& pass, std::int64_t token, std::int64_t n) {
  const bool alternate = pass.up.empty();
  const Values first = load_at<T>(pass.from, token, alternate ? 2 * n : n).values();
  const Values second =
      load_at<T>(alternate ? pass.from : pass.up, token, alternate ? 2 * n + kVectorSize : n).values();
  const auto at = [&](int i) { return i < kVectorSize ? first[i] : second[i - kVectorSize]; };
  Values gates = transform(first, [&](float own, int i) { return alternate ? at(2 * i) : own; });
  Values h = transform(second, [&](float own, int i) { return alternate ? at(2 * i + 1) : own; });
  fast_gate(*pass.gating, gates, h);
  return Vector<T>::rounded(h);
}

template <class T>
__device__ inline Vector<T> ungated(const OutputPass& pass, std::int64_t token, std::int64_t n) {
  Vector<T> vector = load_at<T>(pass.from, token, n);
  if (pass.activation != Activation::none) {
    Values values = vector.values();
    fast_activate(pass.activation, values);
    vector = Vector<T>::rounded(values);
  }
  if (pass.residual.empty()) return vector;
  const Values residual = load_at<T>(pass.residual, token, n).values();
  return Vector<T>::rounded(transform(vector.values(), [&](float value, int i) { return value + residual[i]; }));
}

template <class T>
__global__ void finish_rows(const __grid_constant__ OutputPass pass) {
  ptx::pdl_launch_dependents();
  await_previous_kernel();
  const std::int64_t token = blockIdx.x;
  const std::int64_t step = std::int64_t{gridDim.y} * blockDim.x * kVectorSize;
  for (std::int64_t n = (blockIdx.y * blockDim.x + threadIdx.x) * kVectorSize; n < pass.to.cols; n += step) {
    const Vector<T> vector = pass.gating ? gated<T>(pass, token, n) : ungated<T>(pass, token, n);
    vector.store(pass.to.row<T>(token) + n, static_cast<int>(pass.to.cols - n));
  }
}

}  // namespace

void finish(const OutputPass& pass, Stream stream) {
  constexpr int kThreads = 128;
  constexpr std::int64_t kMostBlocksAcross = 1024;
  const std::int64_t across = std::min(ceil_div(pass.to.cols, kThreads * kVectorSize), kMostBlocksAcross);
  const LaunchShape shape{dim3(static_cast<unsigned>(pass.to.rows), static_cast<unsigned>(across)), kThreads};
  with_element(pass.to.dtype, [&]<class T>(T) { launch(finish_rows<T>, shape, stream, pass); });
}

}  // namespace nibblebench::gemm::cuda
