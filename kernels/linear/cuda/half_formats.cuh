// Weights that are decoded to T, which is __half or __nv_bfloat16. No decoder has a conversion instruction: a code's
// bits are masked where they lie, and arithmetic on pairs does the rest exactly.
#pragma once

#include "nibblebench/linear/cuda/strip.cuh"

namespace nibblebench::linear::cuda {

/// What a code at this position is combined with to make a T. In the mantissa of this f16, its last bit has the weight
/// 1. A bf16 needs nothing, as its lowest 256 values are evenly spaced, 2^-133 apart.
template <class T>
__device__ constexpr std::uint32_t anchor(int position) {
  return kIsHalf<T> ? both_halves((25 - position) << 10) : 0;
}

/// (code − zero) · centred_unit, for codes within the low byte. `negated_zero` is in that unit too.
template <class T>
__device__ inline Pair<T> centre_anchored(std::uint32_t anchored, int position, Pair<T> negated_zero) {
  if constexpr (kIsHalf<T>) {
    return __hadd2(as_pair<T>(anchored), __hsub2(negated_zero, as_pair<T>(anchor<T>(position))));
  } else {
    return __hfma2(as_pair<T>(anchored), as_pair<T>(both_halves((254 - position) << 7)), negated_zero);
  }
}

template <class T>
__device__ inline Pair<T> centre(Field field, int bits, Pair<T> negated_zero) {
  const std::uint32_t mask = both_halves((1U << bits) - 1) << field.position;
  return centre_anchored<T>(mask_and_set(field.bits, mask, anchor<T>(field.position)), field.position, negated_zero);
}

/// The codes' numbers over 2^kGainExponent.
template <class T, class Codes>
struct Numbers {
  static constexpr int kGainExponent = kIsHalf<T> ? 15 - Codes::kBias : 0;

  __device__ static std::uint32_t of(std::uint32_t bits) {
    if constexpr (kIsHalf<T>) {
      return select_bits(Codes::kMagnitude << 3, bits << 3, bits & Codes::kSign);
    } else {
      // Tensor cores would lose the products of such small numbers to underflow.
      const std::uint32_t factor = both_halves((254 - Codes::kBias) << 7);
      return as_bits(__hmul2(as_pair<T>(bits & (Codes::kSign | Codes::kMagnitude)), as_pair<T>(factor)));
    }
  }
};

template <class T>
struct Numbers<T, ByteCodes> {
  static constexpr int kGainExponent = kIsHalf<T> ? 0 : 6;

  __device__ static std::uint32_t of(Field field) {
    constexpr DType kType = kIsHalf<T> ? DType::f16 : DType::bf16;
    constexpr std::uint32_t kNegatedZero = both_halves(half_bits(kType, -128 * centred_unit(kType)));
    const std::uint32_t anchored = __byte_perm(field.bits, anchor<T>(0), field.position == 0 ? 0x5250 : 0x5351);
    return as_bits(centre_anchored<T>(anchored, 0, as_pair<T>(kNegatedZero)));
  }
};

/// A scale per channel, which applies to the sum.
template <class T, Decoder Kind, class Codes>
struct ChannelFormat : BasicFormat<Kind> {
  using Multiply = pipeline::DenseMultiply<T>;
  /// float8dq multiplies here too, with the numbers of its activations' codes.
  using Input = std::conditional_t<Kind == Decoder::e4m3 && !kIsHalf<T>, AnyInput, T>;
  using Finish = cuda::Finish<Input, Numbers<T, Codes>::kGainExponent>;

  class Strip {
   public:
    __device__ Strip(const Parameters& /*parameters*/, int strip, int lane) : lane_(strip, lane) {}

    __device__ void load(std::uint32_t block) { lane_.load(words_, block); }

    [[nodiscard]] __device__ typename Multiply::Operand decode(int quarter) const {
      typename Multiply::Operand a;
#pragma unroll
      for (int i = 0; i < kQuarterSlices * kSlicePairs; ++i) {
        const int pair = quarter * kQuarterSlices * kSlicePairs + i;
        a.registers[i / kSlicePairs][i % kSlicePairs] = Numbers<T, Codes>::of(Codes::get(words_, pair));
      }
      return a;
    }

   private:
    LaneWords<Kind, Codes::kBits> lane_;
    std::uint32_t words_[2 * Codes::kBits] = {};
  };
};

/// The parameters of a pair's two weights.
template <class T>
struct PairGroups {
  Pair<T> negated_zero;
  Pair<T> scale;
  Pair<T> shift;

  /// From each weight's word of a set. Where they are the same, the halves cost nothing to spread.
  __device__ PairGroups(std::uint32_t first, std::uint32_t second, const Parameters& parameters) {
    const auto offsets = [&](std::uint32_t word) {
      asm("prmt.b32 %0,%0,%1,%2;" : "+r"(word) : "r"(parameters.fixed_offsets), "r"(parameters.offset_selector));
      return as_pair<T>(word);
    };
    negated_zero = Pair<T>(offsets(first).x, offsets(second).x);
    scale = Pair<T>(as_pair<T>(first).x, as_pair<T>(second).x);
    shift = Pair<T>(offsets(first).y, offsets(second).y);
  }
};

/// Weights rounded once to T.
template <class T>
struct Rounded : pipeline::DenseMultiply<T> {
  using Element = T;
  using Input = T;
  using typename pipeline::DenseMultiply<T>::Operand;

  __device__ static void set(Operand& a, int slice, int i, Pair<T> centred, const PairGroups<T>& groups) {
    a.registers[slice][i] = as_bits(__hfma2(centred, groups.scale, groups.shift));
  }
};

/// Each weight as the nearest bf16 and the remainder, which is exact: a code and a bf16 scale have 16 bits together.
/// That is faster than taking each group's integer sums out of the tensor cores to scale them.
struct Unrounded {
  using Element = __nv_bfloat16;
  using Input = AnyInput;
  using Sum = float;

  struct Operand {
    std::uint32_t registers[2 * kQuarterSlices][4];
  };

  __device__ static void set(Operand& a, int slice, int i, __nv_bfloat162 centred, const PairGroups<Element>& groups) {
    const __nv_bfloat162 nearest = __hmul2_rn(centred, groups.scale);
    a.registers[2 * slice][i] = as_bits(nearest);
    a.registers[2 * slice + 1][i] = as_bits(__hfma2(centred, groups.scale, __hneg2(nearest)));
  }

  template <int TokenTiles>
  __device__ static void start(Sum (&sums)[TokenTiles][4], const Operand& a, std::uint64_t x) {
#pragma unroll
    for (int i = 0; i < 2 * kQuarterSlices; ++i) sm90::multiply_async<Element>(sums, a.registers[i], x + i / 2 * 2);
  }

  __device__ static void run(Sum (&sums)[4], const Operand& a, const std::uint32_t (&x)[4]) {
#pragma unroll
    for (int i = 0; i < 2 * kQuarterSlices; ++i)
      mma_16x8x16<Element>(sums, a.registers[i], x[i / 2 * 2], x[i / 2 * 2 + 1]);
  }
};

/// Up to 4 bits, in groups of whole quarters.
template <class T, int Bits>
struct NarrowFormat : BasicFormat<Decoder::narrow> {
  using Multiply = Rounded<T>;
  using Finish = cuda::Finish<T>;

  class Strip {
   public:
    __device__ Strip(const Parameters& parameters, int strip, int lane)
        : parameters_(parameters),
          lane_(strip, lane),
          sets_at_(pinned(code_bytes(Bits) + offset_in_set(Decoder::narrow, strip, lane))) {}

    __device__ void load(std::uint32_t block) {
      lane_.load(words_, block);
#pragma unroll
      for (int quarter = 0; quarter < pipeline::kQuarters; ++quarter) {
        sets_[quarter] = load_shared<uint2>(block + parameters_.set_offsets[quarter * kQuarterSlices] + sets_at_);
      }
    }

    [[nodiscard]] __device__ typename Multiply::Operand decode(int quarter) const {
      const uint2 set = sets_[quarter];
      const PairGroups<T> rows[] = {{set.x, set.x, parameters_}, {set.y, set.y, parameters_}};
      typename Multiply::Operand a;
#pragma unroll
      for (int i = 0; i < kQuarterSlices * kSlicePairs; ++i) {
        const Field field = NarrowCodes<Bits>::get(words_, quarter * kQuarterSlices * kSlicePairs + i);
        Multiply::set(a, i / kSlicePairs, i % kSlicePairs, centre<T>(field, Bits, rows[i % 2].negated_zero),
                      rows[i % 2]);
      }
      return a;
    }

   protected:
    const Parameters& parameters_;
    LaneWords<Decoder::narrow, Bits> lane_;
    std::uint32_t sets_at_;
    std::uint32_t words_[2 * Bits] = {};
    uint2 sets_[pipeline::kQuarters] = {};
  };
};

/// Any width, chosen at run time. Kind is Decoder::stream or Decoder::ragged, and Weights is Rounded or Unrounded.
template <class Weights, Decoder Kind>
struct StreamFormat : BasicFormat<Kind, std::is_same_v<Weights, Unrounded>> {
  using Multiply = Weights;
  using Finish = cuda::Finish<typename Weights::Input>;

  class Strip {
   public:
    __device__ Strip(const Parameters& parameters, int strip, int lane)
        : parameters_(parameters),
          words_at_(pinned(strip * strip_bytes(parameters.bits) + word_offset(2, lane, 0))),
          sets_at_(pinned(code_bytes(parameters.bits) + offset_in_set(Kind, strip, lane))),
          first_input_(lane % 4 * 2) {}

    __device__ void load(std::uint32_t block) {
      block_ = block;
      if constexpr (Kind == Decoder::ragged) {
        phase_ = load_shared<int>(block + code_bytes(parameters_.bits) + parameters_.sets * set_bytes(Kind));
      }
    }

    [[nodiscard]] __device__ typename Multiply::Operand decode(int quarter) const {
      typename Multiply::Operand a;
#pragma unroll
      for (int i = 0; i < kQuarterSlices; ++i) decode_slice(a, i, quarter * kQuarterSlices + i);
      return a;
    }

   private:
    using T = typename Weights::Element;

    [[nodiscard]] __device__ uint2 load_set(std::uint32_t offset) const {
      return load_shared<uint2>(block_ + offset + sets_at_);
    }

    __device__ void decode_slice(typename Multiply::Operand& a, int place, int slice) const {
      const int bits = parameters_.bits;
      const std::uint32_t at = block_ + parameters_.stream_offsets[slice] + words_at_;
      const auto low = load_shared<uint2>(at);
      const auto high = load_shared<uint2>(at + word_offset(2, 0, 2));
      const std::uint32_t four[] = {low.x, low.y, high.x, high.y};
      uint2 first{};
      uint2 second{};
      if constexpr (Kind == Decoder::stream) first = second = load_set(parameters_.set_offsets[slice]);
#pragma unroll
      for (int i = 0; i < kSlicePairs; ++i) {
        if (Kind == Decoder::ragged && i % 2 == 0) {
          const int input = phase_ + slice * kSliceInputs + i / 2 * 8 + first_input_;
          first = load_set(input / parameters_.group * set_bytes(Kind));
          second = load_set((input + 1) / parameters_.group * set_bytes(Kind));
        }
        const PairGroups<T> groups(i % 2 == 0 ? first.x : first.y, i % 2 == 0 ? second.x : second.y, parameters_);
        const Field field = StreamCodes::get(four, bits, slice * kSlicePairs + i);
        Weights::set(a, place, i, centre<T>(field, bits, groups.negated_zero), groups);
      }
    }

    const Parameters& parameters_;
    std::uint32_t words_at_;
    std::uint32_t sets_at_;
    int first_input_;
    std::uint32_t block_ = 0;
    int phase_ = 0;
  };
};

template <class Visit>
void with_narrow_width(int bits, const Visit& visit) {
  if (bits == 1) return visit.template operator()<1>();
  if (bits == 2) return visit.template operator()<2>();
  bits == 3 ? visit.template operator()<3>() : visit.template operator()<4>();
}

template <class T, Decoder Kind, class Visit>
void with_stream_format(const Packing& packing, const Visit& visit) {
  if constexpr (!kIsHalf<T>) {
    if (packing.unrounded) return visit(StreamFormat<Unrounded, Kind>());
  }
  visit(StreamFormat<Rounded<T>, Kind>());
}

/// Calls visit(format) for a packing whose operand type is T, and which is not ragged.
template <class T, class Visit>
void with_half_format(const Packing& packing, const Visit& visit) {
  switch (packing.decoder) {
    case Decoder::int8:
      return visit(ChannelFormat<T, Decoder::int8, ByteCodes>());
    case Decoder::e4m3:
      return visit(ChannelFormat<T, Decoder::e4m3, E4m3Codes>());
    case Decoder::fp6:
      return visit(ChannelFormat<T, Decoder::fp6, Fp6Codes>());
    case Decoder::narrow:
      return with_narrow_width(packing.bits, [&]<int Bits>() { visit(NarrowFormat<T, Bits>()); });
    default:
      return with_stream_format<T, Decoder::stream>(packing, visit);
  }
}

}  // namespace nibblebench::linear::cuda
