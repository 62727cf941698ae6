#include "nibblebench/device/cuda/fill_random.hpp"
#include "nibblebench/device/cuda/for_each.cuh"

namespace nibblebench {
namespace {

struct DrawElement {
  View view;
  std::uint64_t seed;
  Normal normal;

  __device__ void operator()(std::int64_t row, std::int64_t col) const { draw_element(view, row, col, seed, normal); }
};

}  // namespace

void cuda_fill_random(View view, std::uint64_t seed, Normal normal, Stream stream) {
  cuda_for_each(stream, view.rows, view.cols, DrawElement{view, seed, normal});
}

}  // namespace nibblebench
