// 4-bit integers in groups of whole k-blocks, for 16-bit x. A tile is vectors of codes and then 1, 2 or 4 sets.
//
// Users store these bytes as `w4a16`'s packed weights, so the asymmetric layouts must not change.
#pragma once

#include <bit>

#include "nibblebench/gemm/formats/prescale.hpp"
#include "nibblebench/gemm/formats/sets.hpp"
#include "nibblebench/gemm/formats/vectors.hpp"

#ifdef __CUDACC__
#include "nibblebench/gemm/formats/int4_group.cuh"
#endif

namespace nibblebench::gemm {

enum class Int4Decoding : std::uint8_t {
  general,    ///< 13 instructions for 8 weights.
  prescaled,  ///< 9: see prescale.hpp.
  symmetric,  ///< The same, but a lane's two scales share a word, and the shifts follow from them.
};

template <DType Type, Int4Decoding Decoding, bool SmallGroups, Input X = Input::values>
struct Int4Decoder;

struct Int4 : PrescaledFormat {
  using Vectors = VectorLayout<1>;

  template <DType Type, Int4Decoding Decoding>
  using ByGroup = TypeList<Int4Decoder<Type, Decoding, false>, Int4Decoder<Type, Decoding, true>>;
  template <DType Type>
  using ByDecoding = TypeList<ByGroup<Type, Int4Decoding::general>, ByGroup<Type, Int4Decoding::prescaled>,
                              ByGroup<Type, Int4Decoding::symmetric>>;
  template <Int4Decoding Decoding>
  using ForNumbers = Int4Decoder<DType::f16, Decoding, true, Input::numbers>;
  using Decoders = TypeList<ByDecoding<DType::f16>, ByDecoding<DType::bf16>, ForNumbers<Int4Decoding::prescaled>,
                            ForNumbers<Int4Decoding::symmetric>>;

  static constexpr bool holds(const Layout& layout) {
    const bool numbers =
        layout.input == Input::numbers && layout.format.rule == quant::Rule::intx && layout.prescale >= 0;
    return layout.is_dense(Code::integer) && layout.format.bits == 4 && (layout.input == Input::values || numbers) &&
           layout.format.scale_type == quant::ScaleType::layer && stretch_of(layout) >= kKBlockValues;
  }

  static constexpr Geometry geometry(const Layout& layout) {
    const DecodeParams decode =
        set_params(layout, kKTileValues / stretch_of(layout), half_bits(layout.dtype, layout.format.fixed_zero()));
    return {Vectors::kCodeBytes + decode.sets * decode.set_bytes, false, gain_of(layout), prescaled_rounding(layout),
            decode};
  }

  static constexpr bool has_prescale(const Layout& /*layout*/) { return true; }

  /// The bit at which a prescaled word's first nibble lies. An f16 is linear in its low 11 bits, and higher nibbles
  /// leave the scales more range; a bf16 is linear in its low 8.
  NIBBLEBENCH_HOST_DEVICE static constexpr int first_nibble_bit(DType dtype) { return dtype == DType::f16 ? 3 : 0; }

  NIBBLEBENCH_HOST_DEVICE static void pack(const LaneShare& share) {
    const Layout& layout = share.layout;
    std::uint32_t mirrors = 0;
    for (int mma = 0; mma < kKTileMmas; ++mma) {
      const std::int64_t first = share.first_input + mma * kMmaValues;
      if (mma * share.decode.sets % kKTileMmas == 0) {
        mirrors = (mirror(share, share.channel, first) | mirror(share, share.channel + 1, first) << 4) * 0x01010101U;
      }
      std::uint32_t word = 0;
      for (int nibble = 0; nibble < 8; ++nibble) {
        const std::int64_t k = first + 2 * share.t + nibble / 2 % 2 * 8 + nibble / 4;
        word |= share.source.code(share.channel + nibble % 2, k) << (4 * nibble);
      }
      Vectors::word_of(share, mma) =
          std::rotl(word ^ mirrors, layout.prescale < 0 ? 0 : first_nibble_bit(prescaled_type(layout)));
    }
    for (int set = 0; set < share.decode.sets && share.t < 2; ++set) pack_set(share, set);
  }

 private:
  NIBBLEBENCH_HOST_DEVICE static void pack_set(const LaneShare& share, int set) {
    const Layout& layout = share.layout;
    const int at = Vectors::kCodeBytes + set * share.decode.set_bytes;
    const Affine affine =
        share.source.affine(share.channel + share.t, share.first_input + set * kKTileValues / share.decode.sets);
    if (layout.prescale < 0) {
      return put_in_set(share, at, half_bits(layout.dtype, affine.scale),
                        half_bits(layout.dtype, layout.format.has_shifts() ? affine.shift : affine.zero));
    }
    const std::uint32_t word = prescaled_word(affine, layout, first_nibble_bit(prescaled_type(layout)) + 4 * share.t);
    if (share.decode.set_bytes == kAffineSetBytes) return put_in_set(share, at, word & 0xffff, word >> 16);
    share.at<std::uint16_t>(at + 4 * share.pair() + 2 * share.t) = static_cast<std::uint16_t>(word);
  }
};

template <DType Type, Int4Decoding Decoding, bool SmallGroups, Input X>
struct Int4Decoder {
  static constexpr bool kGeneral = Decoding == Int4Decoding::general;
  static constexpr double kGeneralInstructions = 26 + (SmallGroups ? (Type == DType::f16 ? 6 : 7) : 0);
  static constexpr DecoderSize kGeneralSize = SmallGroups ? DecoderSize::large : DecoderSize::medium;
  static constexpr DecoderTraits kTraits{
      .instructions = kGeneral ? kGeneralInstructions : (SmallGroups ? 20 : 18),
      .most_warpgroups = kGeneral && SmallGroups ? 4 : 6,
      .widths = X == Input::values ? Widths::all : Widths::widest,
      .gemv = GemvLoads::vectors,
      .size = kGeneral ? kGeneralSize : DecoderSize::small,
      .crowds_gemv = kGeneral || (SmallGroups && Decoding == Int4Decoding::prescaled),
      .gemv_scales_sums = kGeneral && !SmallGroups,
      .experts = X == Input::values};

  static constexpr bool decodes(const Layout& layout) {
    const Int4Decoding quick = layout.symmetric() ? Int4Decoding::symmetric : Int4Decoding::prescaled;
    const bool small_groups = stretch_of(layout) < kKTileValues || X == Input::numbers;
    return layout.input == X && Int4::prescaled_type(layout) == Type && small_groups == SmallGroups &&
           Decoding == (layout.prescale < 0 ? Int4Decoding::general : quick);
  }

#ifdef __CUDACC__
  using T = Half<Type>;
  using Mma = DenseMma<T>;
  using Output = std::conditional_t<X == Input::values, T, AnyOutput>;

  /// It takes every `Step`-th MMA.
  template <int Step>
  class Scales {
   public:
    __device__ Scales(const DecodeParams& params, int warp, int lane, int mma, int origin)
        : params_(params), reader_(params, lane) {
      const int pair = warp * 8 + lane / 4;
      const int in_set = kGeneral ? SetReader::offset(params, warp, lane) : pair * static_cast<int>(sizeof(Words));
      const int set = SmallGroups ? mma * params.sets / kKTileMmas : 0;
      at_ = Int4::Vectors::kCodeBytes + set * params.set_bytes + in_set - origin;
      if constexpr (Step == 1) ptx::pin(at_);
    }

    template <class Address>
    __device__ void load(Address tile) {
#pragma unroll
      for (int i = 0; i < kLoads; ++i) {
        words_[i] = read<Words>(tile + at_ + (i == 0 ? 0 : params_.set_offsets[i * kKTileMmas / kLoads]));
      }
    }

    __device__ void decode(int mma, const std::uint32_t (&codes)[1], std::uint32_t (&a)[4]) const {
      const Words set = words_[mma * kLoads / kKTileMmas];
      if constexpr (kGeneral) {
        decode_fragment<T>(codes[0], group_of(set.x), group_of(set.y), a);
      } else if constexpr (Decoding == Int4Decoding::prescaled) {
        const Pair<T> even = as_pair<T>(set.x);
        const Pair<T> odd = as_pair<T>(set.y);
        multiply_add(codes[0], {both_low(even), both_low(odd)}, {both_high(even), both_high(odd)}, a);
      } else {
        constexpr std::uint32_t kNegatedEights = 0x80008000 | 0x00800008 << Int4::first_nibble_bit(Type);
        const Pair<T> scales = as_pair<T>(set);
        const Pair<T> shifts = __hmul2_rn(scales, as_pair<T>(kNegatedEights));
        multiply_add(codes[0], {both_low(scales), both_high(scales)}, {both_low(shifts), both_high(shifts)}, a);
      }
    }

    /// Without shifts the weights are these, in 9 instructions, times `sum_scales`.
    __device__ void centre(const std::uint32_t (&codes)[1], std::uint32_t (&a)[4]) const {
      const Int4Group<T> even = group_of(words_[0].x);
      const Int4Group<T> odd = group_of(words_[0].y);
      a[0] = as_bits(even.template centred<0>(codes[0]));
      a[1] = as_bits(odd.template centred<1>(codes[0]));
      a[2] = as_bits(even.template centred<2>(codes[0]));
      a[3] = as_bits(odd.template centred<3>(codes[0]));
    }

    [[nodiscard]] __device__ float2 sum_scales() const {
      const auto of = [&](std::uint32_t word) { return widen_pair<T>(reader_.scale(word)).x; };
      return {of(words_[0].x), of(words_[0].y) * Int4Group<T>::template kGain<1>};
    }

   private:
    using Words = std::conditional_t<Decoding == Int4Decoding::symmetric, std::uint32_t, uint2>;
    static constexpr int kLoads = SmallGroups ? kKTileMmas / (Step < 2 ? 2 : Step) : 1;

    [[nodiscard]] __device__ Int4Group<T> group_of(std::uint32_t word) const {
      return {reader_.scale(word), reader_.offsets(word)};
    }

    __device__ static void multiply_add(std::uint32_t word, const Pair<T> (&scales)[2], const Pair<T> (&shifts)[2],
                                        std::uint32_t (&a)[4]) {
      constexpr std::uint32_t kMask = 0x000f000f << Int4::first_nibble_bit(Type);
      const std::uint32_t words[2] = {word, __funnelshift_r(word, word, 8)};
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        a[i] = as_bits(__hfma2(as_pair<T>(words[i / 2] & kMask << (i % 2 * 4)), scales[i % 2], shifts[i % 2]));
      }
    }

    const DecodeParams& params_;
    SetReader reader_;
    int at_;
    Words words_[kLoads] = {};
  };

  using WarpTile = VectorTile<Mma, 1, Scales<1>>;
  template <int WarpTiles>
  using GemvWeights = VectorGemv<Mma, 1, Scales<4>, WarpTiles>;
#endif
};

}  // namespace nibblebench::gemm
