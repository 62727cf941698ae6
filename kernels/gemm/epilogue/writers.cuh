// The epilogue's second step, from rounded sums to y: the gating, or else the activation and the residual.
#pragma once

#include <cstdint>

#include "nibblebench/gemm/epilogue/epilogue.cuh"

namespace nibblebench::gemm {

/// Writes two neighbouring channels of y, as far as it has them, in one access where they are aligned.
class ColumnWriter {
 public:
  __device__ ColumnWriter(const View& y, int channel, int end_token)
      : column_(static_cast<std::uint16_t*>(y.data) + channel), stride_(y.stride), channel_(channel) {
    const bool both = channel + 1 < y.cols;
    const bool aligned = both && (reinterpret_cast<std::uintptr_t>(y.data) / 2 | y.stride) % 2 == 0;
    word_tokens_ = aligned ? end_token : 0;
    low_tokens_ = !aligned && channel < y.cols ? end_token : 0;
    high_tokens_ = !aligned && both ? end_token : 0;
  }

  /// For a pair that is final. In PTX, so that it has no branches.
  __device__ void store(int token, std::uint32_t pair) const {
    asm volatile(
        "{.reg .pred p; .reg .b16 low, high; mov.b32 {low,high},%1;\n"
        "setp.lt.s32 p,%2,%3; @p st.global.b32 [%0],%1;\n"
        "setp.lt.s32 p,%2,%4; @p st.global.b16 [%0],low;\n"
        "setp.lt.s32 p,%2,%5; @p st.global.b16 [%0+2],high;}" ::"l"(column_ + token * stride_),
        "r"(pair), "r"(token), "r"(word_tokens_), "r"(low_tokens_), "r"(high_tokens_));
  }

  /// The pair of the residual that `finish` needs, if there is one. Asking early hides its latency.
  template <class E>
  [[nodiscard]] __device__ std::uint32_t residual(const E& epilogue, int token) const {
    if (!epilogue.adds()) return 0;
    const std::uint16_t* const from = epilogue.residual_at(token, channel_);
    return (has_low(token) ? from[0] : 0) | (token < (word_tokens_ | high_tokens_) ? from[1] : 0) << 16;
  }

  /// For tokens that are `apart`.
  template <class E, int Count>
  __device__ void finish(const E& epilogue, int token, int apart, std::uint32_t (&pairs)[Count],
                         const std::uint32_t (&residuals)[Count] = {}) const {
    if (epilogue.gates()) {
      float h[Count];
      epilogue.gate(pairs, h);
#pragma unroll
      for (int i = 0; i < Count; ++i, token += apart) {
        if (has_low(token))
          column_[token * stride_ - channel_ / 2] = static_cast<std::uint16_t>(epilogue.round(h[i], 0));
      }
      return;
    }
    epilogue.activate(pairs);
    add_and_store(epilogue, token, apart, pairs, residuals);
  }

  /// The same, unless the epilogue transforms.
  template <class E, int Count>
  __device__ void add_and_store(const E& epilogue, int token, int apart, const std::uint32_t (&pairs)[Count],
                                const std::uint32_t (&residuals)[Count]) const {
#pragma unroll
    for (int i = 0; i < Count; ++i) {
      store(token + i * apart, epilogue.adds() ? epilogue.sum(pairs[i], residuals[i]) : pairs[i]);
    }
  }

 private:
  [[nodiscard]] __device__ bool has_low(int token) const { return token < (word_tokens_ | low_tokens_); }

  std::uint16_t* column_;
  std::int64_t stride_;
  int channel_;
  int word_tokens_;
  int low_tokens_;
  int high_tokens_;
};

/// Finishes eight channels of `tokens` tokens that are `apart`: at least one, and at most Count, whose work overlaps.
/// y and the residual have aligned rows.
template <class E, int Count>
__device__ inline void finish_vectors(const E& epilogue, const View& y, int token, int apart, int tokens, int channel,
                                      const uint4 (&vectors)[Count]) {
  std::uint32_t pairs[4 * Count];
#pragma unroll
  for (int i = 0; i < 4 * Count; ++i) pairs[i] = word_of(vectors[i / 4], i % 4);
  const auto row = [&](int i) { return static_cast<std::uint16_t*>(y.data) + (token + i * apart) * y.stride; };
  if (epilogue.gates()) {
    float h[4 * Count];
    epilogue.gate(pairs, h);
#pragma unroll
    for (int i = 0; i < Count; ++i) {
      const uint2 gated{epilogue.round(h[4 * i], h[4 * i + 1]), epilogue.round(h[4 * i + 2], h[4 * i + 3])};
      if (i == 0 || i < tokens) *reinterpret_cast<uint2*>(row(i) + channel / 2) = gated;
    }
    return;
  }
  epilogue.activate(pairs);
  if (epilogue.adds()) {
    uint4 residuals[Count];
#pragma unroll
    for (int i = 0; i < Count; ++i) {
      residuals[i] = ptx::ld_global_or_zero<uint4>(epilogue.residual_at(token + i * apart, channel), i < tokens);
    }
#pragma unroll
    for (int i = 0; i < 4 * Count; ++i) pairs[i] = epilogue.sum(pairs[i], word_of(residuals[i / 4], i % 4));
  }
#pragma unroll
  for (int i = 0; i < Count; ++i) {
    const uint4 finished{pairs[4 * i], pairs[4 * i + 1], pairs[4 * i + 2], pairs[4 * i + 3]};
    if (i == 0 || i < tokens) *reinterpret_cast<uint4*>(row(i) + channel) = finished;
  }
}

}  // namespace nibblebench::gemm
