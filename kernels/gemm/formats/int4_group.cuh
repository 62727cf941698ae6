// Nibbles to 16-bit weights without a conversion instruction: a nibble placed in the mantissa of a power of two, at
// the bit whose weight is 1, makes the float `anchor + q`.
#pragma once

#include <cstdint>

#include "nibblebench/ptx/bits.cuh"
#include "nibblebench/ptx/half2.cuh"

namespace nibblebench::gemm {

/// Decodes one group of one channel as (q − zero)·scale + shift, rounded once. The zero is subtracted exactly.
template <class T>
struct Int4Group {
  std::uint32_t scale;    ///< In the low half.
  std::uint32_t offsets;  ///< The zero in the low half, and the shift in the high.

  /// From a word that has the scale in its low half, and in its high half either a zero or a shift.
  __device__ static Int4Group of_word(std::uint32_t word, bool integer_zero) {
    return {word, ptx::prmt(word, 0, integer_zero ? 0x7632 : 0x3254)};
  }

  /// What `centred` is too small by.
  template <int Index>
  static constexpr float kGain = !kIsHalf<T> && Index % 2 == 1 ? 4 : 1;

  /// (q − zero) / kGain of nibbles Index and Index + 4, as the low and high half. It is exact.
  template <int Index>
  [[nodiscard]] __device__ Pair<T> centred(std::uint32_t word) const {
    constexpr bool kUpper = Index % 2 == 1;
    constexpr std::uint32_t kMask = kUpper ? 0x00f000f0 : 0x000f000f;
    const Pair<T> zero = both_low(as_pair<T>(offsets));
    word >>= Index / 2 * 8;
    if constexpr (kUpper && !kIsHalf<T>) {
      // A bf16 mantissa does not reach this nibble, but its lowest 256 values are evenly spaced: this is q·2⁻¹²⁹.
      constexpr std::uint32_t kTwoToThe127 = 0x7f007f00;
      constexpr std::uint32_t kMinusAQuarter = 0xbe80be80;
      return __hfma2(as_pair<T>(word & kMask), as_pair<T>(kTwoToThe127), __hmul2_rn(zero, as_pair<T>(kMinusAQuarter)));
    } else {
      constexpr std::uint32_t kHalfAnchor = kUpper ? 0x54005400 : 0x64006400;   // 64 or 1024
      constexpr std::uint32_t kAnchor = kIsHalf<T> ? kHalfAnchor : 0x43004300;  // 128
      return __hsub2(as_pair<T>(ptx::and_or(word, kMask, kAnchor)), __hadd2(as_pair<T>(kAnchor), zero));
    }
  }

  /// Their weights. A bf16 scale must be under 2¹²⁶.
  template <int Index>
  [[nodiscard]] __device__ std::uint32_t decode_pair(std::uint32_t word) const {
    constexpr std::uint32_t kFour = 0x40804080;
    const Pair<T> own = both_low(as_pair<T>(scale));
    return as_bits(__hfma2(centred<Index>(word), kGain<Index> == 1 ? own : __hmul2_rn(own, as_pair<T>(kFour)),
                           both_high(as_pair<T>(offsets))));
  }
};

/// One word as a lane's share of a 16x16 A operand: nibbles i and i + 4 make a[i].
template <class T>
__device__ inline void decode_fragment(std::uint32_t word, const Int4Group<T>& upper_row, const Int4Group<T>& lower_row,
                                       std::uint32_t (&a)[4]) {
  a[0] = upper_row.template decode_pair<0>(word);
  a[1] = lower_row.template decode_pair<1>(word);
  a[2] = upper_row.template decode_pair<2>(word);
  a[3] = lower_row.template decode_pair<3>(word);
}

}  // namespace nibblebench::gemm
