// Arithmetic on the 16 bytes that a thread loads at once. 16-bit values stay paired wherever the rounding allows.
#pragma once

#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <cuda_fp8.h>

#include <array>
#include <cstdint>
#include <type_traits>

#include "nibblebench/rmsnorm_quant/cuda/plan.hpp"

namespace nibblebench::rmsnorm_quant::cuda {

template <class T>
constexpr int kChunkSize = kChunkBytes / sizeof(T);

/// `Count` elements as the words that one instruction moves.
template <class T, int Count>
struct alignas(sizeof(T) * Count) Packed {
  std::array<std::uint32_t, sizeof(T) * Count / 4> words;
};

template <class T>
using Chunk = Packed<T, kChunkSize<T>>;

template <class T>
using Floats = std::array<float, kChunkSize<T>>;

template <class T>
using Pair = std::conditional_t<std::is_same_v<T, __half>, __half2, __nv_bfloat162>;

template <class To, class From>
__device__ To with_bits_of(const From& from) {
  static_assert(sizeof(To) == sizeof(From));
  To to;
  memcpy(static_cast<void*>(&to), static_cast<const void*>(&from), sizeof(To));
  return to;
}

template <class T>
__device__ float2 widen_pair(std::uint32_t word) {
  if constexpr (std::is_same_v<T, __half>) return __half22float2(with_bits_of<__half2>(word));
  return {__uint_as_float(word << 16), __uint_as_float(word & 0xffff0000U)};
}

template <class T>
__device__ Floats<T> widen(const Chunk<T>& chunk) {
  Floats<T> values;
#pragma unroll
  for (int i = 0; i < 4; ++i) {
    if constexpr (std::is_same_v<T, float>) {
      values[i] = __uint_as_float(chunk.words[i]);
    } else {
      const float2 pair = widen_pair<T>(chunk.words[i]);
      values[2 * i] = pair.x;
      values[2 * i + 1] = pair.y;
    }
  }
  return values;
}

template <class T>
__device__ Chunk<T> narrow(const Floats<T>& values) {
  Chunk<T> chunk;
#pragma unroll
  for (int i = 0; i < 4; ++i) {
    if constexpr (std::is_same_v<T, float>) {
      chunk.words[i] = __float_as_uint(values[i]);
    } else if constexpr (std::is_same_v<T, __half>) {
      chunk.words[i] = with_bits_of<std::uint32_t>(__floats2half2_rn(values[2 * i], values[2 * i + 1]));
    } else {
      chunk.words[i] = with_bits_of<std::uint32_t>(__floats2bfloat162_rn(values[2 * i], values[2 * i + 1]));
    }
  }
  return chunk;
}

/// function(value, index) for every value.
template <std::size_t Count, class Function>
__device__ std::array<float, Count> transform(std::array<float, Count> values, const Function& function) {
#pragma unroll
  for (int i = 0; i < static_cast<int>(Count); ++i) values[i] = function(values[i], i);
  return values;
}

template <std::size_t Count>
__device__ float sum_of_squares(const std::array<float, Count>& values) {
  float sum = __fmul_rn(values[0], values[0]);
#pragma unroll
  for (int i = 1; i < static_cast<int>(Count); ++i) sum = fmaf(values[i], values[i], sum);
  return sum;
}

/// T(a·b). The product of two 16-bit values is exact in f32, so the paired instruction rounds as f32 would.
template <class T>
__device__ Chunk<T> multiply(Chunk<T> a, const Chunk<T>& b) {
#pragma unroll
  for (int i = 0; i < 4; ++i) {
    if constexpr (std::is_same_v<T, float>) {
      a.words[i] = __float_as_uint(__fmul_rn(__uint_as_float(a.words[i]), __uint_as_float(b.words[i])));
    } else {
      a.words[i] =
          with_bits_of<std::uint32_t>(__hmul2_rn(with_bits_of<Pair<T>>(a.words[i]), with_bits_of<Pair<T>>(b.words[i])));
    }
  }
  return a;
}

/// The largest magnitude among the chunks that it was shown.
template <class T>
class Peak {
 public:
  __device__ void include(const Chunk<T>& chunk) {
    word_ = larger(larger(word_, larger(chunk.words[0], chunk.words[1])), larger(chunk.words[2], chunk.words[3]));
  }

  [[nodiscard]] __device__ float value() const {
    if constexpr (std::is_same_v<T, float>) return __uint_as_float(word_);
    const float2 pair = widen_pair<T>(word_);
    return fmaxf(fabsf(pair.x), fabsf(pair.y));
  }

 private:
  /// In magnitude, element by element. 16-bit results may have either sign.
  static __device__ std::uint32_t larger(std::uint32_t a, std::uint32_t b) {
    if constexpr (std::is_same_v<T, float>) {
      return __float_as_uint(fmaxf(fabsf(__uint_as_float(a)), fabsf(__uint_as_float(b))));
    } else {
#if __CUDA_ARCH__ >= 860
      if constexpr (std::is_same_v<T, __half>) {
        asm("max.xorsign.abs.f16x2 %0, %0, %1;" : "+r"(a) : "r"(b));
      } else {
        asm("max.xorsign.abs.bf16x2 %0, %0, %1;" : "+r"(a) : "r"(b));
      }
      return a;
#else
      return with_bits_of<std::uint32_t>(__hmax2(__habs2(with_bits_of<Pair<T>>(a)), __habs2(with_bits_of<Pair<T>>(b))));
#endif
    }
  }

  std::uint32_t word_ = 0;
};

/// Four codes from values that already lie within the range of int8.
struct ToInt8 {
  __device__ std::uint32_t operator()(float a, float b, float c, float d) const {
    // The sum's last bit has the weight 1, so its low byte is the rounded value. A conversion would be 8 times slower.
    const auto code = [](float value) { return __float_as_uint(__fadd_rn(value, 0x1.8p23F)); };
    return __byte_perm(__byte_perm(code(a), code(b), 0x40), __byte_perm(code(c), code(d), 0x40), 0x5410);
  }
};

/// Four codes, saturating.
struct ToE4m3 {
  __device__ std::uint32_t operator()(float a, float b, float c, float d) const {
    return __nv_fp8x4_e4m3(float4{a, b, c, d}).__x;
  }
};

/// The codes of rescale(value).
template <class T, class ToCodes, class Rescale>
__device__ Packed<std::uint8_t, kChunkSize<T>> encode(const Chunk<T>& chunk, const Rescale& rescale) {
  const Floats<T> values = transform(widen<T>(chunk), [&](float value, int) { return rescale(value); });
  Packed<std::uint8_t, kChunkSize<T>> codes;
#pragma unroll
  for (int i = 0; i < kChunkSize<T>; i += 4) {
    codes.words[i / 4] = ToCodes()(values[i], values[i + 1], values[i + 2], values[i + 3]);
  }
  return codes;
}

}  // namespace nibblebench::rmsnorm_quant::cuda
