// The packed 4-bit layout as a format of the shared main loop.
#pragma once

#include <cstdint>

#include "nibblebench/common/cuda/int4_decode.cuh"
#include "nibblebench/common/pipeline/format.cuh"
#include "nibblebench/w4a16/cuda/kernels.hpp"

namespace nibblebench::w4a16::cuda {

/// Where in a block the scales of a strip's lane lie, for one slice.
__device__ inline int slice_scales_offset(int scale_sets, int strip, int lane, int slice) {
  return kCodeBytes + slice * scale_sets / kSlicesPerStep * kScaleSetBytes + scale_offset(strip, lane / 4);
}

/// With small groups a block has several sets of scales.
template <class T, bool SmallGroups>
struct Format {
  using Element = T;
  using Multiply = pipeline::DenseMultiply<T>;
  using Parameters = cuda::Parameters;
  static constexpr bool kSmallGroups = SmallGroups;
  static constexpr int kMostGroups = most_groups(SmallGroups);

  /// Decodes a lane's words for its two channels, within one group.
  class Decoder {
   public:
    __device__ Decoder(uint2 scales, bool integer_zero)
        : first_(scales.x, integer_zero), second_(scales.y, integer_zero) {}

    __device__ void decode(std::uint32_t word, std::uint32_t (&a)[4]) const {
      decode_fragment(word, first_, second_, a);
    }

   private:
    Int4Group<T> first_;
    Int4Group<T> second_;
  };

  class Strip {
   public:
    __device__ Strip(const Parameters& parameters, int strip, int lane)
        : parameters_(parameters),
          pieces_at_(strip * kStripBytes + piece_offset(lane % 8, lane / 8)),
          scales_at_(slice_scales_offset(1, strip, lane, 0)) {
      // Or the compiler would work these out again at every step.
      sm90::pin(pieces_at_);
      sm90::pin(scales_at_);
    }

    __device__ void load(std::uint32_t block) {
#pragma unroll
      for (int i = 0; i < kScaleLoads; ++i) {
        scales_[i] = load_shared<uint2>(block + scales_at_ + i * parameters_.scale_sets / 4 * kScaleSetBytes);
      }
      load_matrices(words_[0], block + pieces_at_);
      load_matrices(words_[1], block + pieces_at_ + kStripBytes / 2);
    }

    [[nodiscard]] __device__ typename Multiply::Operand decode(int quarter) const {
      const Decoder decoder(scales_[quarter % kScaleLoads], parameters_.integer_zero);
      typename Multiply::Operand a;
      decoder.decode(words_[quarter / 2][quarter % 2 * 2], a.registers[0]);
      decoder.decode(words_[quarter / 2][quarter % 2 * 2 + 1], a.registers[1]);
      return a;
    }

   private:
    static constexpr int kScaleLoads = SmallGroups ? pipeline::kQuarters : 1;

    const Parameters& parameters_;
    std::uint32_t pieces_at_;
    std::uint32_t scales_at_;
    std::uint32_t words_[2][4] = {};
    uint2 scales_[kScaleLoads] = {};
  };

  class Finish {
   public:
    __device__ Finish(const Parameters& parameters, int channel, int n) {
      const T* bias = static_cast<const T*>(parameters.bias);
      if (bias != nullptr && channel < n) bias_.x = static_cast<float>(bias[channel]);
      if (bias != nullptr && channel + 1 < n) bias_.y = static_cast<float>(bias[channel + 1]);
    }

    __device__ std::uint32_t operator()(float2 sums, int /*token*/) const {
      return round_pair<T>(sums.x + bias_.x, sums.y + bias_.y);
    }

    __device__ static void prefetch(const Parameters& parameters, int channel) {
      if (parameters.bias != nullptr) prefetch_to_l2(static_cast<const T*>(parameters.bias) + channel);
    }

   private:
    float2 bias_{};
  };
};

/// Calls visit(Format) for a call's format.
template <class Visit>
void with_format(const Call& call, const Visit& visit) {
  const bool small_groups = call.parameters.scale_sets > 1;
  if (call.operands.y.dtype == DType::f16) {
    small_groups ? visit(Format<__half, true>()) : visit(Format<__half, false>());
  } else {
    small_groups ? visit(Format<__nv_bfloat16, true>()) : visit(Format<__nv_bfloat16, false>());
  }
}

}  // namespace nibblebench::w4a16::cuda
