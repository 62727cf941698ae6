// The one epilogue: see EpilogueParams. It has two steps. The affine one takes a pair of accumulators to a pair of
// outputs, wherever they are. The rest then applies to those outputs, in loops that are not unrolled: see writers.cuh.
#pragma once

#include <cstdint>
#include <type_traits>

#include "nibblebench/gemm/epilogue/gating.cuh"
#include "nibblebench/gemm/params.hpp"
#include "nibblebench/ptx/half2.cuh"
#include "nibblebench/ptx/ld_st.cuh"

namespace nibblebench::gemm {

/// In place of y's type, where x may be quantized: it then does not tell that type, and has scales.
struct AnyOutput {};

/// Of two neighbouring channels.
struct ChannelTerms {
  float2 scales;
  float2 biases;
};

/// `Output` is __half, __nv_bfloat16 or AnyOutput.
template <class Output>
struct Epilogue {
  static constexpr bool kAny = std::is_same_v<Output, AnyOutput>;

  const EpilogueParams& params;
  std::int64_t first = 0;  ///< Where this matrix's channels start among the stacked ones'.

  __device__ static Epilogue of(const Params& product, int /*expert*/) { return {product.epilogue}; }

  /// For these three, `channel` is even, and it or the next may be n or more.
  [[nodiscard]] __device__ ChannelTerms terms(int channel, int n) const {
    return {scales(channel, n), widen(biases(channel, n))};
  }

  [[nodiscard]] __device__ float2 scales(int channel, int n) const {
    float2 own{1, 1};
    if (params.channel_scales != nullptr && channel < n) {
      own = __ldg(reinterpret_cast<const float2*>(params.channel_scales + first + channel));
    }
    return {own.x * params.gain, own.y * params.gain};
  }

  [[nodiscard]] __device__ std::uint32_t biases(int channel, int n) const {
    if (params.bias == nullptr) return 0;
    const auto* bias = static_cast<const std::uint16_t*>(params.bias) + first + channel;
    return (channel < n ? bias[0] : 0) | (channel + 1 < n ? bias[1] : 0) << 16;
  }

  /// Starts what `terms` will read on its way, for eight channels, so that it does not wait for DRAM.
  __device__ void prefetch(int channel) const {
    if (params.channel_scales != nullptr) ptx::prefetch_l2(params.channel_scales + first + channel);
    if (params.bias != nullptr) ptx::prefetch_l2(static_cast<const std::uint16_t*>(params.bias) + first + channel);
  }

  /// `token` may be past `end_token`.
  [[nodiscard]] __device__ float token_scale(int token, int end_token) const {
    if constexpr (!kAny) return 1;
    return params.token_scales != nullptr ? params.token_scales[min(token, end_token - 1)] : 1;
  }

  template <class Accumulator>
  [[nodiscard]] __device__ std::uint32_t affine(const ChannelTerms& terms, Accumulator even, Accumulator odd,
                                                float token_scale) const {
    const auto scaled = [&](Accumulator acc) { return static_cast<float>(acc) * (kAny ? token_scale : 1); };
    return round(fmaf(scaled(even), terms.scales.x, terms.biases.x), fmaf(scaled(odd), terms.scales.y, terms.biases.y));
  }

  [[nodiscard]] __device__ bool transforms() const { return params.activation != Activation::none || params.gates; }
  [[nodiscard]] __device__ bool gates() const { return params.gates; }
  [[nodiscard]] __device__ bool adds() const { return params.residual != nullptr; }

  template <int Count>
  __device__ void gate(const std::uint32_t (&pairs)[Count], float (&h)[Count]) const {
    float gates[Count];
#pragma unroll
    for (int i = 0; i < Count; ++i) {
      const float2 pair = widen(pairs[i]);
      gates[i] = pair.x;
      h[i] = pair.y;
    }
    fast_gate(params.gating, gates, h);
  }

  [[nodiscard]] __device__ const std::uint16_t* residual_at(int token, int channel) const {
    return static_cast<const std::uint16_t*>(params.residual) + token * params.residual_stride + channel;
  }

  [[nodiscard]] __device__ std::uint32_t sum(std::uint32_t a, std::uint32_t b) const {
    return is_half() ? as_bits(__hadd2(as_pair<__half>(a), as_pair<__half>(b)))
                     : as_bits(__hadd2(as_pair<__nv_bfloat16>(a), as_pair<__nv_bfloat16>(b)));
  }

  template <int Count>
  __device__ void activate(std::uint32_t (&pairs)[Count]) const {
    if (params.activation == Activation::none) return;
    float values[2 * Count];
#pragma unroll
    for (int i = 0; i < Count; ++i) {
      const float2 pair = widen(pairs[i]);
      values[2 * i] = pair.x;
      values[2 * i + 1] = pair.y;
    }
    fast_activate(params.activation, values);
#pragma unroll
    for (int i = 0; i < Count; ++i) pairs[i] = round(values[2 * i], values[2 * i + 1]);
  }

  [[nodiscard]] __device__ bool is_half() const { return kAny ? params.dtype == DType::f16 : kIsHalf<Output>; }

  [[nodiscard]] __device__ float2 widen(std::uint32_t pair) const {
    return is_half() ? widen_pair<__half>(pair) : widen_pair<__nv_bfloat16>(pair);
  }

  [[nodiscard]] __device__ std::uint32_t round(float low, float high) const {
    if constexpr (!kAny) return round_pair<Output>(low, high);
    // In PTX, so that it has no branch. Were both predicated, ptxas would keep the result live from the kernel's start.
    std::uint32_t pair = 0;
    asm("{.reg .pred p; setp.ne.u32 p,%3,0; cvt.rn.bf16x2.f32 %0,%1,%2; @p cvt.rn.f16x2.f32 %0,%1,%2;}"
        : "=r"(pair)
        : "f"(high), "f"(low), "r"(static_cast<int>(is_half())));
    return pair;
  }
};

}  // namespace nibblebench::gemm
