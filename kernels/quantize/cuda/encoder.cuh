#pragma once

#include <cuda_fp8.h>

#include "nibblebench/common/cuda/vector.cuh"
#include "nibblebench/common/divisor.hpp"
#include "nibblebench/quantize/cuda/input_pass.hpp"

namespace nibblebench::quant::cuda {

/// Gives the codes of quant::encode with the hardware's conversions.
template <class T>
class Encoder {
 public:
  __device__ Encoder(const Format& format, Scaling scaling) : format_(format), scaling_(scaling) {}

  __device__ void store(const Vector<T>& vector, const InputPass& pass, std::int64_t token, int index) const {
    void* const row = pass.to.row<std::byte>(token);
    Values scaled = vector.values();
    if (format_.scale_type != ScaleType::layer) {
      const FloatDivisor scale{scaling_.scale, scaling_.inverse};
      scaled = transform(scaled, [&](float value, int) { return scale.divide(value); });
    } else {
      scaled = transform(scaled, [&](float value, int) { return times(value, scaling_.inverse); });
      if (!format_.wide) scaled = Vector<T>::rounded(scaled).values();
    }
    if (format_.group > 0 || size_of(pass.to.dtype) == 1) {
      static_cast<uint4*>(row)[index] = bytes(code_pairs(scaled));
    } else if (pass.to.dtype == DType::f16) {
      static_cast<Vector<__half>*>(row)[index] = Vector<__half>::rounded(numbers(scaled));
    } else {
      static_cast<Vector<__nv_bfloat16>*>(row)[index] = Vector<__nv_bfloat16>::rounded(numbers(scaled));
    }
  }

 private:
  /// Two codes in the low half of each.
  using CodePairs = std::array<std::uint32_t, kVectorSize / 2>;

  /// The last bit of a sum with this has the weight 1, so its low byte is the rounded int8.
  static constexpr float kRounder = 0x1.8p23F;

  [[nodiscard]] __device__ float biased_integer(float scaled) const {
    return __fadd_rn(fminf(fmaxf(scaled, format_.lowest() - scaling_.zero), format_.highest() - scaling_.zero),
                     kRounder);
  }

  template <__nv_fp8_interpretation_t Kind>
  __device__ static CodePairs fp8_pairs(const Values& scaled) {
    CodePairs pairs;
#pragma unroll
    for (int i = 0; i < kVectorSize / 2; ++i) {
      pairs[i] = __nv_cvt_float2_to_fp8x2({scaled[2 * i], scaled[2 * i + 1]}, __NV_SATFINITE, Kind);
    }
    return pairs;
  }

  [[nodiscard]] __device__ CodePairs code_pairs(const Values& scaled) const {
    if (format_.code == Code::e4m3) return fp8_pairs<__NV_E4M3>(scaled);
    if (format_.code == Code::e5m2) return fp8_pairs<__NV_E5M2>(scaled);
    CodePairs pairs;
#pragma unroll
    for (int i = 0; i < kVectorSize / 2; ++i) {
      pairs[i] = __byte_perm(__float_as_uint(biased_integer(scaled[2 * i])),
                             __float_as_uint(biased_integer(scaled[2 * i + 1])), 0x40);
    }
    return pairs;
  }

  __device__ static uint4 bytes(const CodePairs& pairs) {
    const auto word = [&](int i) { return __byte_perm(pairs[2 * i], pairs[2 * i + 1], 0x5410); };
    return {word(0), word(1), word(2), word(3)};
  }

  [[nodiscard]] __device__ Values numbers(const Values& scaled) const {
    if (format_.code == Code::integer) {
      return transform(scaled, [&](float value, int) { return biased_integer(value) - kRounder; });
    }
    const CodePairs pairs = code_pairs(scaled);
    Vector<__half> halves;
#pragma unroll
    for (int i = 0; i < kVectorSize / 2; ++i) {
      const auto pair = static_cast<__nv_fp8x2_storage_t>(pairs[i]);
      halves.words[i] = format_.code == Code::e4m3 ? as_bits(__half2(__nv_cvt_fp8x2_to_halfraw2(pair, __NV_E4M3)))
                                                   : __byte_perm(pair, 0, 0x1404);
    }
    return halves.values();
  }

  const Format& format_;
  Scaling scaling_;
};

}  // namespace nibblebench::quant::cuda
