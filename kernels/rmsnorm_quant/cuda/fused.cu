#include <cmath>

#include "nibblebench/rmsnorm_quant/backends.hpp"
#include "nibblebench/rmsnorm_quant/cuda/norm.cuh"

namespace nibblebench::rmsnorm_quant::cuda {
namespace {

struct QuantizeToInt8 {
  static constexpr bool kRoundsSum = false;

  Rows<void> q;
  Rows<void> scales;

  template <class Row, class Stage>
  __device__ void operator()(const Row& row, const Stage& y) const {
    const float scale = int8_scale(row.peak(y));
    const float inverse = 1 / scale;
    write_codes<ToInt8>(row, q, y, [&](float value) { return __fmul_rn(value, inverse); });
    if (row.leads()) *scales.row<float>(row.token()) = scale;
  }
};

struct QuantizeToE4m3 {
  static constexpr bool kRoundsSum = false;

  Rows<void> q;
  Rows<void> scales;
  float scale_ub;

  template <class Row, class Stage>
  __device__ void operator()(const Row& row, const Stage& y) const {
    const float peak = row.peak(y);
    const Divisor scale{e4m3_scale(fminf(peak, scale_ub))};
    if (row.leads()) *scales.row<float>(row.token()) = scale.value;
    if (peak <= scale_ub) return write_codes<ToE4m3>(row, q, y, [&](float value) { return scale.divide(value); });
    // Only under a cap can a quotient overflow, which the division does not allow.
    const float limit = scale.value * kLargestE4m3;
    write_codes<ToE4m3>(row, q, y, [&](float value) { return scale.divide(fminf(fmaxf(value, -limit), limit)); });
  }
};

}  // namespace

void fused(const Plan& plan, const Arguments& arguments, Stream stream) {
  const RowLauncher launch_rows(plan, arguments.x, {arguments.residual, arguments.weight, arguments.q}, stream);
  const Rows q(arguments.q);
  const Rows scales(arguments.scale);
  if (arguments.q.dtype == DType::i8) return launch_norm(launch_rows, arguments, QuantizeToInt8{q, scales});
  launch_norm(launch_rows, arguments, QuantizeToE4m3{q, scales, arguments.scale_ub.value_or(INFINITY)});
}

}  // namespace nibblebench::rmsnorm_quant::cuda
