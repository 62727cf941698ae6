// Copies x into the order and the alignment that the products need.
#include "nibblebench/common/cuda/launch.cuh"
#include "nibblebench/w4a16/cuda/kernels.hpp"

namespace nibblebench::w4a16::cuda {
namespace {

constexpr int kThreads = 256;
constexpr int kRowsAtOnce = 8;

// A thread owns two neighbouring places, so it looks up their inputs once for all its rows.
__global__ void __launch_bounds__(kThreads) gather(ConstView x, const std::int32_t* order, int inputs, View to) {
  release_next_kernel();
  const int place = static_cast<int>(blockIdx.x * kThreads + threadIdx.x) * 2;
  const auto input_at = [&](int k) {
    if (k >= inputs) return -1;
    return order != nullptr ? order[k] : k;
  };
  const int low = input_at(place);
  const int high = input_at(place + 1);
  await_previous_kernel();
  if (place >= to.cols) return;
  for (std::int64_t first = std::int64_t{blockIdx.y} * kRowsAtOnce; first < x.rows; first += gridDim.y * kRowsAtOnce) {
    std::uint32_t pairs[kRowsAtOnce] = {};
#pragma unroll
    for (int r = 0; r < kRowsAtOnce; ++r) {
      if (first + r >= x.rows) continue;
      const auto* row = static_cast<const std::uint16_t*>(x.data) + (first + r) * x.stride;
      pairs[r] = __byte_perm(low < 0 ? 0 : row[low], high < 0 ? 0 : row[high], 0x5410);
    }
#pragma unroll
    for (int r = 0; r < kRowsAtOnce; ++r) {
      if (first + r < x.rows) static_cast<std::uint32_t*>(to.data)[((first + r) * to.stride + place) / 2] = pairs[r];
    }
  }
}

}  // namespace

void launch_gather(ConstView x, const std::int32_t* order, std::int64_t inputs, View to, Stream stream) {
  constexpr std::int64_t kTallestGrid = 65535;
  const dim3 grid(static_cast<unsigned>(ceil_div(to.cols, 2 * kThreads)),
                  static_cast<unsigned>(std::min(ceil_div(x.rows, kRowsAtOnce), kTallestGrid)));
  launch(gather, {grid, kThreads}, stream, x, order, static_cast<int>(inputs), to);
}

}  // namespace nibblebench::w4a16::cuda
