// Two 16-bit floats in one register. T is __half or __nv_bfloat16.
#pragma once

#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include <cstdint>
#include <type_traits>

namespace nibblebench {

template <class T>
constexpr bool kIsHalf = std::is_same_v<T, __half>;

template <class T>
using Pair = std::conditional_t<kIsHalf<T>, __half2, __nv_bfloat162>;

template <class T>
__device__ inline Pair<T> as_pair(std::uint32_t bits) {
  return reinterpret_cast<const Pair<T>&>(bits);
}

__device__ inline std::uint32_t as_bits(__half2 pair) { return reinterpret_cast<const std::uint32_t&>(pair); }
__device__ inline std::uint32_t as_bits(__nv_bfloat162 pair) { return reinterpret_cast<const std::uint32_t&>(pair); }

__device__ inline std::uint32_t word_of(const uint4& words, int index) {
  const std::uint32_t all[] = {words.x, words.y, words.z, words.w};
  return all[index];
}

template <class T>
__device__ inline std::uint32_t round_pair(float low, float high) {
  if constexpr (kIsHalf<T>) {
    return as_bits(__floats2half2_rn(low, high));
  } else {
    return as_bits(__floats2bfloat162_rn(low, high));
  }
}

template <class T>
__device__ inline float2 widen_pair(std::uint32_t pair) {
  if constexpr (kIsHalf<T>) {
    return __half22float2(as_pair<T>(pair));
  } else {
    return {__uint_as_float(pair << 16), __uint_as_float(pair & 0xffff0000U)};
  }
}

// These cost nothing: an instruction can read either half of a register twice.
__device__ inline __half2 both_low(__half2 pair) { return __low2half2(pair); }
__device__ inline __half2 both_high(__half2 pair) { return __high2half2(pair); }
__device__ inline __nv_bfloat162 both_low(__nv_bfloat162 pair) { return __low2bfloat162(pair); }
__device__ inline __nv_bfloat162 both_high(__nv_bfloat162 pair) { return __high2bfloat162(pair); }

}  // namespace nibblebench
