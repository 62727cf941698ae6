// Nibbles to 16-bit weights without a conversion instruction: a nibble placed in the mantissa of a power of two, at
// the bit whose weight is 1, makes the float `anchor + q`.
#pragma once

#include <cstdint>

#include "nibblebench/common/cuda/mma.cuh"

namespace nibblebench {

// These cost nothing: an instruction can read either half of a register twice.
__device__ inline __half2 both_low(__half2 pair) { return __low2half2(pair); }
__device__ inline __half2 both_high(__half2 pair) { return __high2half2(pair); }
__device__ inline __nv_bfloat162 both_low(__nv_bfloat162 pair) { return __low2bfloat162(pair); }
__device__ inline __nv_bfloat162 both_high(__nv_bfloat162 pair) { return __high2bfloat162(pair); }

/// Decodes one group of one channel as (q − zero)·scale + shift, rounded once. Either the zero or the shift is 0, so
/// one instruction sequence serves both kinds of offset, and an integer zero is subtracted exactly.
template <class T>
class Int4Group {
 public:
  Int4Group() = default;

  /// `parameters` has the scale in its low half and the offset in its high half.
  __device__ Int4Group(std::uint32_t parameters, bool integer_zero)
      : scale_and_shift_(as_pair<T>(parameters & (integer_zero ? 0xffff : ~0U))),
        zero_(as_pair<T>(parameters & (integer_zero ? ~0U : 0xffff))) {}

  /// The weights of nibbles Index and Index + 4, as the low and high half.
  template <int Index>
  [[nodiscard]] __device__ std::uint32_t decode_pair(std::uint32_t word) const {
    // An f16 mantissa reaches two nibbles, which saves two of the three shifts; a bf16 one reaches only one.
    constexpr bool kUpper = kIsHalf<T> && Index % 2 == 1;
    constexpr int kShift = kIsHalf<T> ? Index / 2 * 8 : Index * 4;
    constexpr std::uint32_t kMask = kUpper ? 0x00f000f0 : 0x000f000f;
    constexpr std::uint32_t kHalfAnchor = kUpper ? 0x54005400 : 0x64006400;   // 64 or 1024
    constexpr std::uint32_t kAnchor = kIsHalf<T> ? kHalfAnchor : 0x43004300;  // 128
    std::uint32_t anchored = 0;
    asm("lop3.b32 %0,%1,%2,%3,0xea;" : "=r"(anchored) : "r"(word >> kShift), "n"(kMask), "n"(kAnchor));  // a & b | c
    const Pair<T> centred = __hsub2(as_pair<T>(anchored), __hadd2(as_pair<T>(kAnchor), both_high(zero_)));
    return as_bits(__hfma2(centred, both_low(scale_and_shift_), both_high(scale_and_shift_)));
  }

 private:
  Pair<T> scale_and_shift_;
  Pair<T> zero_;  ///< In the high half.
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

}  // namespace nibblebench
