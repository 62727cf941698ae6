// The gating of common/gating.hpp in few instructions.
#pragma once

#include "nibblebench/common/gating.hpp"
#include "nibblebench/gemm/epilogue/activation.cuh"

namespace nibblebench::gemm {

/// Unlike fminf and fmaxf, these keep a NaN.
__device__ inline float at_most(float value, float limit) {
  asm("min.NaN.f32 %0,%0,%1;" : "+f"(value) : "f"(limit));
  return value;
}

__device__ inline float at_least(float value, float limit) {
  asm("max.NaN.f32 %0,%0,%1;" : "+f"(value) : "f"(limit));
  return value;
}

/// For a gating that has a gate. `h` holds the up values before. The values share one branch.
template <class Values>
__device__ inline void fast_gate(const Gating& gating, Values& gates, Values& h) {
  constexpr int kCount = sizeof(Values) / sizeof(float);
#pragma unroll
  for (int i = 0; i < kCount; ++i) {
    gates[i] = at_most(gates[i], gating.limit);
    h[i] = at_least(at_most(h[i], gating.limit), -gating.limit) + gating.up_offset();
  }
  if (gating.kind == Gating::Kind::gelu) {
#pragma unroll
    for (int i = 0; i < kCount; ++i) h[i] *= gates[i] * fast_normal_cdf(gates[i]);
  } else {
#pragma unroll
    for (int i = 0; i < kCount; ++i) {
      h[i] *= gates[i] * fast_sigmoid(gates[i] * fmaf(gating.curve() * gates[i], gates[i], gating.slope()));
    }
  }
}

}  // namespace nibblebench::gemm
