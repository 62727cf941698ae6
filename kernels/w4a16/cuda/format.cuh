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

/// Decodes a lane's words for its two channels, within one group.
template <class T>
class GeneralDecoder {
 public:
  __device__ GeneralDecoder(uint2 scales, const Parameters& parameters)
      : first_(scales.x, parameters.integer_zero), second_(scales.y, parameters.integer_zero) {}

  __device__ void decode(std::uint32_t word, std::uint32_t (&a)[4]) const { decode_fragment(word, first_, second_, a); }

 private:
  Int4Group<T> first_;
  Int4Group<T> second_;
};

/// The same in 9 instructions a word, not 13 or 15: see prescale.hpp.
template <class T>
class PrescaledDecoder {
 public:
  __device__ PrescaledDecoder(uint2 scales, const Parameters& /*parameters*/)
      : scales_{as_pair<T>(scales.x), as_pair<T>(scales.y)} {}

  __device__ void decode(std::uint32_t word, std::uint32_t (&a)[4]) const {
    constexpr std::uint32_t kMask = 0x000f000f << first_nibble_bit(kIsHalf<T> ? DType::f16 : DType::bf16);
    const std::uint32_t words[2] = {word, __funnelshift_r(word, word, 8)};
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const Pair<T> codes = as_pair<T>(words[i / 2] & kMask << (i % 2 * 4));
      a[i] = as_bits(__hfma2(codes, both_low(scales_[i % 2]), both_high(scales_[i % 2])));
    }
  }

 private:
  Pair<T> scales_[2];
};

/// With small groups a block has several sets of scales.
template <class T, template <class> class DecoderOf, bool SmallGroups = false>
struct Format {
  using Element = T;
  using Decoder = DecoderOf<T>;
  using Multiply = pipeline::DenseMultiply<T>;
  using Parameters = cuda::Parameters;
  static constexpr bool kSmallGroups = SmallGroups;
  static constexpr auto kDecoderSize = decoder_size(std::is_same_v<Decoder, PrescaledDecoder<T>>, SmallGroups);
  static constexpr bool kAllWidths = true;
  static constexpr int kMostGroups = most_groups(SmallGroups);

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
      const Decoder decoder(scales_[quarter % kScaleLoads], parameters_);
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
    __device__ Finish(const Parameters& parameters, int channel, int n)
        : factor_(detail::power_of_two(max(parameters.prescale, 0))) {
      const T* bias = static_cast<const T*>(parameters.bias);
      if (bias != nullptr && channel < n) bias_.x = static_cast<float>(bias[channel]);
      if (bias != nullptr && channel + 1 < n) bias_.y = static_cast<float>(bias[channel + 1]);
    }

    __device__ std::uint32_t operator()(float2 sums, int /*token*/) const {
      return round_pair<T>(fmaf(sums.x, factor_, bias_.x), fmaf(sums.y, factor_, bias_.y));
    }

    __device__ static void prefetch(const Parameters& parameters, int channel) {
      if (parameters.bias != nullptr) prefetch_to_l2(static_cast<const T*>(parameters.bias) + channel);
    }

   private:
    float factor_;
    float2 bias_{};
  };
};

/// Calls visit(Format) for a call's format.
template <class Visit>
void with_format(const Call& call, const Visit& visit) {
  const auto visit_as = [&]<class T>(T) {
    if (call.parameters.prescale >= 0) return visit(Format<T, PrescaledDecoder>());
    call.parameters.scale_sets > 1 ? visit(Format<T, GeneralDecoder, true>()) : visit(Format<T, GeneralDecoder>());
  };
  call.operands.y.dtype == DType::f16 ? visit_as(__half()) : visit_as(__nv_bfloat16());
}

}  // namespace nibblebench::w4a16::cuda
