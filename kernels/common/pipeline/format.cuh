// What the kernels ask of a weight format F. kernels/w4a16/cuda/format.cuh is an example.
//
//   using Multiply;            such as DenseMultiply
//   using Parameters;          plain data that the launcher passes on
//   kMostGroups;               the warpgroups that its registers leave room for at up to 16 tokens: 4, or 6 at 72 each
//   kAllWidths;                optional: true builds Hopper's kernel for each of kWgmmaWidths, not only the basic ones
//   kWidest;                   optional: true adds only the widest to the basic ones
//   kDecoderSize;              optional: medium by default
//
//   class Strip;               a warp's 16 channels of a block. Operand rows g and g + 8 are channels 2g and 2g + 1.
//     Strip(parameters, strip, lane);
//     void load(block);        from this shared-memory address, which stays valid until the last decode
//     Operand decode(quarter); `quarter` is a constant once unrolled
//
//   class Finish;              turns sums into outputs, for two channels
//     Finish(parameters, channel, n);       channel is even, and it or the next may be n or more
//     uint32_t operator()(float2 sums, token);   both outputs, rounded to y's type
//     static void prefetch(parameters, channel);   optional work, early, for every eighth channel below n
//
// x is 0 past its last column, so weights there may be anything finite.
#pragma once

#include <cstdint>

#include "nibblebench/common/cuda/mma.cuh"
#include "nibblebench/common/cuda/wgmma_sm90.cuh"
#include "nibblebench/common/pipeline/tiling.hpp"

namespace nibblebench::pipeline {

template <class F>
concept HasAllWidths = F::kAllWidths;

template <class F>
concept HasWidest = F::kWidest;

template <class F>
constexpr DecoderSize kDecoderSizeOf = DecoderSize::medium;

template <class F>
  requires requires { F::kDecoderSize; }
constexpr DecoderSize kDecoderSizeOf<F> = F::kDecoderSize;

/// Whether the tensor cores' sums are too short to carry from step to step. Such a Multiply also has `start_afresh`,
/// which is `start` on sums that count as zero.
template <class F>
concept PromotesSums = F::Multiply::kShortSums;

/// Multiplies a strip's quarter of a step by 16-bit activations.
template <class T>
struct DenseMultiply {
  using Sum = float;  ///< Or int.

  struct Operand {
    std::uint32_t registers[2][4];
  };

  /// On Hopper, for the whole warpgroup. `x` describes the quarter's first byte; it counts in units of 16 bytes.
  template <int TokenTiles>
  __device__ static void start(Sum (&sums)[TokenTiles][4], const Operand& a, std::uint64_t x) {
    sm90::multiply_async<T>(sums, a.registers[0], x);
    sm90::multiply_async<T>(sums, a.registers[1], x + 2);
  }

  /// Elsewhere, for eight tokens. In lane (g, t), x[i] is word t of the quarter's i-th 16 bytes, for token g.
  __device__ static void run(Sum (&sums)[4], const Operand& a, const std::uint32_t (&x)[4]) {
    mma_16x8x16<T>(sums, a.registers[0], x[0], x[1]);
    mma_16x8x16<T>(sums, a.registers[1], x[2], x[3]);
  }
};

}  // namespace nibblebench::pipeline
