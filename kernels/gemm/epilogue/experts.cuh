// The epilogue of experts' products. Its only activation is the squared ReLU of an MLP that has no gate.
#pragma once

#include "nibblebench/gemm/epilogue/epilogue.cuh"

namespace nibblebench::gemm {

template <class Output>
struct ExpertEpilogue : Epilogue<Output> {
  const Groups& groups;

  __device__ static ExpertEpilogue of(const Params& product, int expert) {
    return {{product.epilogue, expert * product.tiles.channels()}, product.groups};
  }

  /// The grouped formats have no scale for a whole token.
  [[nodiscard]] __device__ float token_scale(int /*token*/, int /*end_token*/) const { return 1; }

  [[nodiscard]] __device__ bool transforms() const { return groups.first_product; }
  [[nodiscard]] __device__ bool adds() const { return false; }

  template <int Count>
  __device__ void activate(std::uint32_t (&pairs)[Count]) const {
    if (!groups.first_product) return;
#pragma unroll
    for (std::uint32_t& pair : pairs) {
      const float2 values = this->widen(pair);
      pair = this->round(Gating::squared_relu(values.x), Gating::squared_relu(values.y));
    }
  }
};

}  // namespace nibblebench::gemm
