// Sixteen neighbouring values in a thread's registers, and their codes. T is __half, __nv_bfloat16 or float.
#pragma once

#include <cuda_fp8.h>

#include <array>
#include <cstdint>
#include <type_traits>

#include "nibblebench/common/cuda/mma.cuh"
#include "nibblebench/linear/cuda/passes.hpp"

namespace nibblebench::linear::cuda {

using Values = std::array<float, kPieceInputs>;

template <class T>
__device__ inline float2 widen_pair(std::uint32_t pair) {
  if constexpr (kIsHalf<T>) return __half22float2(as_pair<T>(pair));
  return {__uint_as_float(pair << 16), __uint_as_float(pair & 0xffff0000U)};
}

template <class T>
struct alignas(16) Piece {
  static constexpr int kWords = sizeof(T) * kPieceInputs / 4;

  std::array<std::uint32_t, kWords> words;

  [[nodiscard]] __device__ Values values() const {
    Values values;
#pragma unroll
    for (int i = 0; i < kWords; ++i) {
      if constexpr (std::is_same_v<T, float>) {
        values[i] = __uint_as_float(words[i]);
      } else {
        const float2 pair = widen_pair<T>(words[i]);
        values[2 * i] = pair.x;
        values[2 * i + 1] = pair.y;
      }
    }
    return values;
  }

  [[nodiscard]] __device__ static Piece rounded(const Values& values) {
    Piece piece;
#pragma unroll
    for (int i = 0; i < kWords; ++i) {
      if constexpr (std::is_same_v<T, float>) {
        piece.words[i] = __float_as_uint(values[i]);
      } else {
        piece.words[i] = round_pair<T>(values[2 * i], values[2 * i + 1]);
      }
    }
    return piece;
  }

  /// The first `count` values, however they are aligned, and zeros for the rest.
  [[nodiscard]] __device__ static Piece load(const T* from, int count) {
    if (count <= 0) return {};
    return is_whole(from, count) ? *reinterpret_cast<const Piece*>(from) : load_singly(from, count);
  }

  __device__ void store(T* to, int count) const {
    if (is_whole(to, count)) {
      *reinterpret_cast<Piece*>(to) = *this;
      return;
    }
    std::array<T, kPieceInputs> elements;
    memcpy(static_cast<void*>(&elements), this, sizeof(Piece));
#pragma unroll
    for (int i = 0; i < kPieceInputs; ++i) {
      if (i < count) to[i] = elements[i];
    }
  }

 private:
  __device__ static bool is_whole(const T* address, int count) {
    return count >= kPieceInputs && reinterpret_cast<std::uintptr_t>(address) % alignof(Piece) == 0;
  }

  __device__ __noinline__ static Piece load_singly(const T* from, int count) {
    std::array<T, kPieceInputs> elements;
#pragma unroll
    for (int i = 0; i < kPieceInputs; ++i) elements[i] = i < count ? from[i] : T(0.0F);
    Piece piece;
    memcpy(&piece, &elements, sizeof(Piece));
    return piece;
  }
};

/// function(value, index) for every value.
template <class Function>
__device__ inline Values transform(Values values, const Function& function) {
#pragma unroll
  for (int i = 0; i < kPieceInputs; ++i) values[i] = function(values[i], i);
  return values;
}

/// Gives the codes of linear::encode with the hardware's conversions.
template <class T>
class Encoder {
 public:
  __device__ Encoder(const Format& format, Scaling scaling) : format_(format), scaling_(scaling) {}

  __device__ void store(const Piece<T>& piece, Encoding encoding, void* row, int index) const {
    Values scaled = transform(piece.values(), [&](float value, int) { return times(value, scaling_.inverse); });
    if (!format_.wide) scaled = Piece<T>::rounded(scaled).values();
    if (encoding == Encoding::numbers) {
      static_cast<Piece<__nv_bfloat16>*>(row)[index] = Piece<__nv_bfloat16>::rounded(numbers(scaled));
    } else {
      static_cast<uint4*>(row)[index] = bytes(code_pairs(scaled));
    }
  }

 private:
  /// Two codes in the low half of each.
  using CodePairs = std::array<std::uint32_t, kPieceInputs / 2>;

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
    for (int i = 0; i < kPieceInputs / 2; ++i) {
      pairs[i] = __nv_cvt_float2_to_fp8x2({scaled[2 * i], scaled[2 * i + 1]}, __NV_SATFINITE, Kind);
    }
    return pairs;
  }

  [[nodiscard]] __device__ CodePairs code_pairs(const Values& scaled) const {
    if (format_.code == Code::e4m3) return fp8_pairs<__NV_E4M3>(scaled);
    if (format_.code == Code::e5m2) return fp8_pairs<__NV_E5M2>(scaled);
    CodePairs pairs;
#pragma unroll
    for (int i = 0; i < kPieceInputs / 2; ++i) {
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
    Piece<__half> halves;
#pragma unroll
    for (int i = 0; i < kPieceInputs / 2; ++i) {
      const auto pair = static_cast<__nv_fp8x2_storage_t>(pairs[i]);
      halves.words[i] = format_.code == Code::e4m3 ? as_bits(__half2(__nv_cvt_fp8x2_to_halfraw2(pair, __NV_E4M3)))
                                                   : __byte_perm(pair, 0, 0x1404);
    }
    return halves.values();
  }

  const Format& format_;
  Scaling scaling_;
};

}  // namespace nibblebench::linear::cuda
