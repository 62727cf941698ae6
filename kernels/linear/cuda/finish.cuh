// The output stage of every recipe, as the shared main loop's Finish.
#pragma once

#include <type_traits>

#include "nibblebench/common/cuda/mma.cuh"
#include "nibblebench/core/float_formats.hpp"
#include "nibblebench/linear/cuda/finishing.hpp"

namespace nibblebench::linear::cuda {

constexpr float kSigmoidGain = -1.44269504F;  ///< −log2(e)

/// If `apply`, the sigmoid of value / kSigmoidGain. Predicated, as a branch around each of a tile's outputs costs more.
__device__ inline float sigmoid_if(bool apply, float value) {
  asm("{.reg .pred p; setp.ne.u32 p,%1,0;\n"
      "@p ex2.approx.ftz.f32 %0,%0; @p add.f32 %0,%0,0f3f800000; @p rcp.approx.ftz.f32 %0,%0;}"
      : "+f"(value)
      : "r"(static_cast<int>(apply)));
  return value;
}

/// In place of the activations' type, where they may be quantized: then they do not tell y's type, and have scales.
struct AnyInput {};

/// For any Parameters that have a `finishing`. The decoder's operands are the weights' numbers over 2^GainExponent.
template <class Input, int GainExponent = 0>
class Finish {
 public:
  template <class Parameters>
  __device__ Finish(const Parameters& parameters, int channel, int n) : finishing_(parameters.finishing) {
    constexpr float kGain = nibblebench::detail::power_of_two(GainExponent);
    const bool scaled = finishing_.channel_scales != nullptr && channel < n;
    const float2 scales =
        scaled ? __ldg(reinterpret_cast<const float2*>(finishing_.channel_scales + channel)) : float2{1, 1};
    const float gain = finishing_.sigmoid ? kGain * kSigmoidGain : kGain;
    scales_ = {scales.x * gain, scales.y * gain};
  }

  __device__ std::uint32_t operator()(float2 sums, int token) const {
    constexpr bool kAny = std::is_same_v<Input, AnyInput>;
    const float scale = kAny && finishing_.token_scales != nullptr ? finishing_.token_scales[token] : 1;
    const float2 y{sigmoid_if(finishing_.sigmoid, sums.x * scales_.x * scale),
                   sigmoid_if(finishing_.sigmoid, sums.y * scales_.y * scale)};
    const bool half = kAny ? finishing_.dtype == DType::f16 : kIsHalf<Input>;
    return half ? round_pair<__half>(y.x, y.y) : round_pair<__nv_bfloat16>(y.x, y.y);
  }

  template <class Parameters>
  __device__ static void prefetch(const Parameters& parameters, int channel) {
    if (parameters.finishing.channel_scales != nullptr) prefetch_to_l2(parameters.finishing.channel_scales + channel);
  }

 private:
  const Finishing& finishing_;
  float2 scales_;
};

}  // namespace nibblebench::linear::cuda
