#include <algorithm>

#include "nibblebench/device/cuda/digest.hpp"
#include "nibblebench/device/cuda/status.hpp"
#include "nibblebench/device/digest.hpp"

namespace nibblebench {
namespace {

using AtomicWord = unsigned long long;  // NOLINT(google-runtime-int): the type that atomicAdd takes

__global__ void add_digest(DigestTerms terms, AtomicWord* total) {
  const std::int64_t step = std::int64_t{gridDim.x} * blockDim.x;
  AtomicWord sum = 0;
  for (std::int64_t index = std::int64_t{blockIdx.x} * blockDim.x + threadIdx.x; index < terms.size(); index += step) {
    sum += terms[index];
  }
  for (int distance = warpSize / 2; distance > 0; distance /= 2) sum += __shfl_xor_sync(~0U, sum, distance);
  if (threadIdx.x % warpSize == 0) atomicAdd(total, sum);
}

}  // namespace

void cuda_add_digest(ConstView view, std::uint64_t* sum, Stream stream) {
  if (view.empty()) return;
  constexpr int kThreads = 256;
  constexpr std::int64_t kMostBlocks = 2048;
  const DigestTerms terms(view);
  const auto blocks = static_cast<unsigned>(std::min(ceil_div(terms.size(), kThreads), kMostBlocks));
  add_digest<<<blocks, kThreads, 0, native(stream)>>>(terms, reinterpret_cast<AtomicWord*>(sum));
  check_cuda(cudaGetLastError(), "launching the digest kernel");
}

}  // namespace nibblebench
