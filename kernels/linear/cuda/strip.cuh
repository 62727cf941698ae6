// What the formats of dense quantized weights share: a lane's view of a block.
#pragma once

#include "nibblebench/common/pipeline/format.cuh"
#include "nibblebench/linear/cuda/finish.cuh"
#include "nibblebench/linear/cuda/kernels.hpp"

namespace nibblebench::linear::cuda {

constexpr int kQuarterSlices = kRunSlices / pipeline::kQuarters;

/// (bits & mask) | ones, which the compiler would make two instructions.
__device__ inline std::uint32_t mask_and_set(std::uint32_t bits, std::uint32_t mask, std::uint32_t ones) {
  asm("lop3.b32 %0,%0,%1,%2,0xea;" : "+r"(bits) : "r"(mask), "r"(ones));
  return bits;
}

/// Keeps an offset in its register, or the compiler would work it out again at every step.
__device__ inline std::uint32_t pinned(int offset) {
  auto value = static_cast<std::uint32_t>(offset);
  sm90::pin(value);
  return value;
}

/// A lane's words of one run.
template <Decoder Kind, int Bits>
class LaneWords {
 public:
  __device__ LaneWords(int strip, int lane)
      : offset_(pinned(strip * strip_bytes(Bits) + word_offset(kVector, lane, 0))) {}

  /// `Count` words from the `first`, both in whole vectors.
  template <int Count>
  __device__ void load(std::uint32_t (&to)[Count], std::uint32_t run, int first = 0) const {
#pragma unroll
    for (int word = 0; word < Count; word += kVector) {
      using Vector = std::conditional_t<kVector == 4, uint4, uint2>;
      const auto vector = load_shared<Vector>(run + offset_ + word_offset(kVector, 0, first + word));
      memcpy(&to[word], &vector, sizeof(Vector));
    }
  }

 private:
  static constexpr int kVector = vector_words(Kind, Bits);

  std::uint32_t offset_;
};

/// Where in a set the parameters of a lane's two channels lie.
__device__ inline int offset_in_set(Decoder decoder, int strip, int lane) {
  return (strip * pipeline::kStripChannels + lane / 4 * 2) * (set_bytes(decoder) / pipeline::kBlockChannels);
}

template <Decoder Kind, bool Unrounded = false>
struct BasicFormat {
  using Parameters = cuda::Parameters;
  static constexpr int kMostGroups = most_groups(Kind, Unrounded);
  static constexpr bool kWidest = has_widest(Kind);
};

}  // namespace nibblebench::linear::cuda
