// E2M1 codes with a scale byte for every 16 inputs (NVFP4) or 32 (MXFP4). A tile is vectors of codes, and then for each
// pair of channels its scale bytes.
//
// A code whose bits are put where a wider float has them is that float times a power of two, so one multiplication
// decodes it, exactly. The packer rewrites each scale as a byte of that multiplier. NVFP4's all fit. MXFP4's are taken
// relative to their channel's largest, which goes to the epilogue; they fit within 24 binades of it. A layer with a
// wider spread keeps its bytes, and a slower kernel applies them to each MMA's result in f32.
#pragma once

#include <bit>

#include "nibblebench/gemm/formats/vectors.hpp"

namespace nibblebench::gemm {

/// Where the four pairs of an MMA's operand lie in a word, so that nine logic instructions bring them all in place.
template <DType Type>
struct E2m1Codes {
  static constexpr int kShift = Type == DType::f16 ? 9 : 6;
  static constexpr std::uint32_t kSign = both_halves(0x8000);
  static constexpr std::uint32_t kMask = kSign | both_halves(7U << kShift);

  /// `codes` has one in each half.
  NIBBLEBENCH_HOST_DEVICE static constexpr std::uint32_t put(int pair, std::uint32_t codes) {
    const std::uint32_t bits = (codes << 12 & kSign) | (codes & both_halves(7)) << kShift;
    if constexpr (Type == DType::f16) {
      return (pair < 2 ? bits : (bits & kSign) >> 7 | (bits & ~kSign) << 3) >> (pair % 2 * 8);
    } else {
      if (pair == 3) return std::rotr(bits & ~kStray, 6) | (bits & kStray) << 2;
      return std::rotr(bits, pair == 2 ? 10 : 4 * pair);
    }
  }

  NIBBLEBENCH_HOST_DEVICE static constexpr std::uint32_t get(int pair, std::uint32_t word) {
    if constexpr (Type == DType::f16) {
      const std::uint32_t bytes = pair < 2 ? word : (word << 7 & 0x80808080) | (word >> 3 & 0x7f7f7f7f);
      return bytes << (pair % 2 * 8) & kMask;
    } else {
      if (pair == 3) return (word << 6 & (kMask & ~kStray)) | (word >> 2 & kStray);
      return (pair == 2 ? std::rotl(word, 10) : word << (4 * pair)) & kMask;
    }
  }

 private:
  static constexpr std::uint32_t kStray = both_halves(0x100);  ///< The bit of the last pair that lies apart.
};

/// `Type` is what the weights are decoded to: f16, bf16, or for e4m3 activations e4m3, which stands for e5m2.
template <DType Type, int Group, bool Fits>
struct Fp4Decoder;

struct Fp4 : BasicFormat {
  template <DType Type>
  using Mxfp4 = TypeList<Fp4Decoder<Type, 32, true>, Fp4Decoder<Type, 32, false>>;
  using Decoders = TypeList<Fp4Decoder<DType::f16, 16, true>, Fp4Decoder<DType::bf16, 16, true>, Mxfp4<DType::f16>,
                            Mxfp4<DType::bf16>, Mxfp4<DType::e4m3>>;

  static constexpr int kMostBinades = 24;

  static constexpr bool holds(const Layout& layout) {
    const Format& format = layout.format;
    const bool mx = format.group == 32 && format.scale_type == quant::ScaleType::e8m0;
    const bool nv = format.group == 16 && format.scale_type == quant::ScaleType::e4m3;
    return layout.is_dense(Code::e2m1) &&
           (layout.input == Input::values ? mx || nv : mx && layout.input == Input::e4m3);
  }

  NIBBLEBENCH_HOST_DEVICE static constexpr bool fits(const Layout& layout) {
    return layout.format.group == 16 || layout.prescale >= 0;
  }

  /// A multiplier's byte is these bits of a 16-bit float: five of its exponent, and three of its mantissa.
  NIBBLEBENCH_HOST_DEVICE static constexpr int multiplier_shift(DType dtype) { return dtype == DType::f16 ? 7 : 4; }

  static constexpr Geometry geometry(const Layout& layout) {
    const int inputs = layout.takes_bytes() ? kKTileBytes : kKTileValues;
    float gain = layout.dtype == DType::f16 ? 0x1p7F : 0x1p8F;
    if (layout.format.group == 32) gain = layout.takes_bytes() ? 0x1p-13F : gain / kLargestMxScale;
    return {kTileChannels * (inputs / 2 + inputs / static_cast<int>(layout.format.group)), true,
            fits(layout) ? gain : 1};
  }

  static constexpr bool has_prescale(const Layout& layout) { return layout.format.group == 32; }

  NIBBLEBENCH_HOST_DEVICE static bool suits_prescale(const Source& source, const Layout& /*layout*/,
                                                     std::int64_t channel) {
    const Spread spread = spread_of(source, channel);
    return spread.least >= spread.largest * detail::power_of_two(-kMostBinades);
  }

  NIBBLEBENCH_HOST_DEVICE static float channel_scale(const Source& source, const Layout& layout, std::int64_t channel) {
    return source.global_scale(channel, layout.prescale >= 0 ? spread_of(source, channel).largest : 1);
  }

  NIBBLEBENCH_HOST_DEVICE static void pack(const LaneShare& share) {
    const bool bytes = share.layout.input == Input::e4m3;
    for (int mma = 0; mma < kKTileMmas; ++mma) bytes ? pack_for_bytes(share, mma) : pack_for_values(share, mma);
    const auto words = static_cast<int>((bytes ? kKTileBytes : kKTileValues) / share.layout.format.group / 2);
    const int first = bytes ? VectorLayout<2>::kCodeBytes : VectorLayout<1>::kCodeBytes;
    if (share.t < words) share.at(first + (share.pair() * words + share.t) * 4) = scale_word(share, words);
  }

 private:
  /// What a channel's largest MXFP4 scale is stored as. NVFP4's reach 448.
  static constexpr float kLargestMxScale = 256;

  /// Of the scales of a channel's blocks that are not all zero.
  struct Spread {
    float least = HUGE_VALF;
    float largest = 0x1p-127F;
  };

  NIBBLEBENCH_HOST_DEVICE static Spread spread_of(const Source& source, std::int64_t channel) {
    Spread spread;
    for (std::int64_t first = 0; first < source.k; first += 32) {
      std::int64_t k = first;
      while (k < first + 32 && source.code(channel, k) % 8 == 0) ++k;
      if (k == first + 32) continue;
      const float scale = source.affine(channel, first).scale;
      spread = {fminf(spread.least, scale), scale <= spread.largest ? spread.largest : scale};
    }
    return spread;
  }

  /// A multiplier is positive, so the codes take over a scale's sign, or its being zero.
  NIBBLEBENCH_HOST_DEVICE static void pack_for_values(const LaneShare& share, int mma) {
    const std::int64_t first = share.first_input + mma * kMmaValues;
    std::uint32_t word = 0;
    for (int pair = 0; pair < 4; ++pair) {
      const std::int64_t channel = share.channel + pair % 2;
      const std::int64_t k = first + pair / 2 * 8 + 2 * share.t;
      const float scale = share.source.affine(channel, first).scale;
      std::uint32_t codes = scale == 0 ? 0 : share.source.code(channel, k) | share.source.code(channel, k + 1) << 16;
      if (scale < 0) codes ^= both_halves(8);
      word |= share.layout.dtype == DType::f16 ? E2m1Codes<DType::f16>::put(pair, codes)
                                               : E2m1Codes<DType::bf16>::put(pair, codes);
    }
    VectorLayout<1>::word_of(share, mma) = word;
  }

  /// A word for each channel. Its nibbles are the magnitudes in order; the first four signs are the top bits of its
  /// bytes, and the others lie four bits lower.
  NIBBLEBENCH_HOST_DEVICE static void pack_for_bytes(const LaneShare& share, int mma) {
    for (int parity = 0; parity < 2; ++parity) {
      std::uint32_t word = 0;
      for (int i = 0; i < 8; ++i) {
        const std::int64_t k = share.first_input + 32 * mma + i / 4 * 16 + 4 * share.t + i % 4;
        const std::uint32_t code = share.source.code(share.channel + parity, k);
        word |= (code & 7) << (4 * i) | (code & 8) << (i % 4 * 8 + (i < 4 ? 4 : 0));
      }
      VectorLayout<2>::word_of(share, mma, parity) = word;
    }
  }

  /// Word t has both channels' scales for a block in the first half of the k-tile, and for its like in the second.
  NIBBLEBENCH_HOST_DEVICE static std::uint32_t scale_word(const LaneShare& share, int words) {
    const Layout& layout = share.layout;
    std::uint32_t word = 0;
    for (int i = 0; i < 4; ++i) {
      const std::int64_t channel = share.channel + i % 2;
      const float scale =
          share.source.affine(channel, share.first_input + (i / 2 * words + share.t) * layout.format.group).scale;
      const float largest = share.channel_scales[i % 2] / share.source.global_scale(channel);
      const float relative = quant::clamped(scale / largest, detail::power_of_two(-kMostBinades), 1);
      if (!fits(layout)) {
        word |= std::bit_cast<std::uint32_t>(scale) >> 23 << (8 * i);
      } else if (layout.input == Input::e4m3) {
        word |= static_cast<std::uint32_t>(f16_from_float(relative * 0x1p12F) >> 8) << (8 * i);  // code 1, in e5m2
      } else {
        const float stored = layout.format.group == 16 ? fabsf(scale) : relative * kLargestMxScale;
        const int shift = multiplier_shift(layout.dtype);
        const std::uint32_t bits = half_bits(layout.dtype, stored * (layout.dtype == DType::f16 ? 0x1p7F : 0x1p118F));
        word |= std::rotl(bits & 0xffU << shift, i % 2 * 16 + i / 2 * 8);
      }
    }
    return word;
  }
};

template <DType Type, int Group, bool Fits>
struct Fp4Decoder {
  static constexpr bool kBytes = Type == DType::e4m3;
  static constexpr Widths kWidths = kBytes ? Widths::basic : Widths::widest;
  static constexpr DecoderTraits kTraits{.instructions = kBytes ? 41 : (Group == 16 ? 30 : 28),
                                         .most_warpgroups = kBytes ? 4 : 6,
                                         .widths = Fits ? kWidths : Widths::none,
                                         .gemv = Fits ? GemvLoads::vectors : GemvLoads::none,
                                         .size = kBytes ? DecoderSize::bytes : DecoderSize::medium,
                                         .promotes = kBytes,
                                         .experts = !kBytes};

  static constexpr bool decodes(const Layout& layout) {
    return (layout.takes_bytes() ? kBytes : layout.dtype == Type) && layout.format.group == Group &&
           Fp4::fits(layout) == Fits;
  }

#ifdef __CUDACC__
  using Element = std::conditional_t<kBytes, ptx::E5m2, Half<Type>>;
  using Mma = std::conditional_t<Fits, DenseMma<Element>, ScaledMma<Element>>;
  using Output = std::conditional_t<kBytes, AnyOutput, Element>;
  static constexpr int kCodeWords = kBytes ? 2 : 1;

  /// With `Gemv` it takes every fourth MMA, whose scales share a word.
  template <bool Gemv>
  class Scales {
   public:
    __device__ Scales(const DecodeParams& /*params*/, int warp, int lane, int mma, int origin)
        : at_(VectorLayout<kCodeWords>::kCodeBytes + ((warp * 8 + lane / 4) * kWords + mma * kWords / 4) * 4 - origin) {
      if constexpr (!Gemv) ptx::pin(at_);
    }

    template <class Address>
    __device__ void load(Address tile) {
      const auto loaded = read<std::conditional_t<Gemv, std::uint32_t, Words>>(tile + at_);
      memcpy(words_, &loaded, sizeof(loaded));
    }

    __device__ void decode(int mma, const std::uint32_t (&codes)[kCodeWords], std::uint32_t (&a)[4]) const {
      if constexpr (kBytes) {
#pragma unroll
        for (int parity = 0; parity < 2; ++parity) {
          constexpr std::uint32_t kHalf = 0x38;
          look_up(codes[parity], Fits ? byte_of(mma, parity) : kHalf, a[parity], a[2 + parity]);
        }
      } else {
        const Pair<Element> both = as_pair<Element>(multipliers(mma));
#pragma unroll
        for (int i = 0; i < 4; ++i) {
          const Pair<Element> tiny = as_pair<Element>(E2m1Codes<Type>::get(i, codes[0]));
          a[i] = as_bits(__hmul2_rn(tiny, i % 2 == 0 ? both_low(both) : both_high(both)));
        }
      }
    }

    [[nodiscard]] __device__ float2 factors(int mma) const {
      return {quant::float_from_e8m0(byte_of(mma, 0)), quant::float_from_e8m0(byte_of(mma, 1))};
    }

   private:
    static constexpr int kWords = kBytes || Group == 16 ? 4 : 2;
    using Words = std::conditional_t<kWords == 4, uint4, uint2>;

    [[nodiscard]] __device__ std::uint32_t word_for(int mma) const { return words_[mma % 4 * kWords / 4]; }

    [[nodiscard]] __device__ std::uint32_t byte_of(int mma, int parity) const {
      return __byte_perm(word_for(mma), 0, 0x4440 + mma / 4 * 2 + parity);
    }

    [[nodiscard]] __device__ std::uint32_t multipliers(int mma) const {
      if constexpr (!Fits) return both_halves(half_bits(Type, Type == DType::f16 ? 0x1p14F : 0x1p126F));
      return ptx::and_or(std::rotr(word_for(mma), mma / 4 * 8), both_halves(0xffU << Fp4::multiplier_shift(Type)),
                         Type == DType::f16 ? 0 : both_halves(0x7000));
    }

    /// Through a table of the eight magnitudes in e5m2, which starts from that of code 1.
    __device__ static void look_up(std::uint32_t word, std::uint32_t first, std::uint32_t& low, std::uint32_t& high) {
      constexpr std::uint32_t kSigns = 0x80808080;
      const std::uint32_t small = first * 0x01010100 + 0x06040000;
      const std::uint32_t large = first * 0x01010101 + 0x0e0c0a08;
      const std::uint32_t places = word & 0x77777777;
      low = ptx::and_or(word, kSigns, ptx::prmt(small, large, places));
      high = ptx::and_or(word << 4, kSigns, ptx::prmt(small, large, places >> 16));
    }

    int at_;
    std::uint32_t words_[kWords] = {};
  };

  using WarpTile = VectorTile<Mma, kCodeWords, Scales<false>>;
  template <int WarpTiles>
  using GemvWeights = VectorGemv<Mma, kCodeWords, Scales<true>, WarpTiles>;
#endif
};

}  // namespace nibblebench::gemm
