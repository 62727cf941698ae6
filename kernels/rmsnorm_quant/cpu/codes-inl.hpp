// Encoders: each turns one block of y into its codes. Included once for each Highway target.
#if defined(NIBBLEBENCH_RMSNORM_QUANT_CPU_CODES_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef NIBBLEBENCH_RMSNORM_QUANT_CPU_CODES_INL
#undef NIBBLEBENCH_RMSNORM_QUANT_CPU_CODES_INL
#else
#define NIBBLEBENCH_RMSNORM_QUANT_CPU_CODES_INL
#endif

#include <algorithm>
#include <array>
#include <bit>

#include "nibblebench/core/float_formats.hpp"
#include "nibblebench/rmsnorm_quant/cpu/blocks-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace nibblebench::rmsnorm_quant::cpu::HWY_NAMESPACE {

constexpr hn::Repartition<std::int32_t, Floats> kInts;
constexpr hn::Repartition<std::int16_t, Floats> kShorts;
constexpr hn::Repartition<std::int8_t, Floats> kBytes;

using Ints = hn::Vec<decltype(kInts)>;
using Shorts = hn::Vec<decltype(kShorts)>;
using Bytes = hn::Vec<decltype(kBytes)>;

constexpr int kVectorBytes = hn::MaxLanes(kBytes);

/// The codes of a block.
using Line = std::array<Bytes, kBlock / kVectorBytes>;

HWY_INLINE void store_line(const Line& line, std::int8_t* to) {
#pragma GCC unroll 4
  for (std::size_t i = 0; i < line.size(); ++i) hn::StoreU(line[i], kBytes, to + i * kVectorBytes);
}

/// The low halves of a pair's lanes, in the elements' order.
template <DType Type>
HWY_INLINE Shorts low_halves(Pair values) {
  if constexpr (Type == DType::bf16) {
    return hn::BitCast(kShorts, lower_halves(values));
  } else {
    return hn::BitCast(kShorts,
                       hn::OrderedTruncate2To(kHalves, hn::BitCast(kWords, values.a), hn::BitCast(kWords, values.b)));
  }
}

/// rne(y·factor), where the factor is a power of two or takes the peak to 127.
template <DType Type>
class Int8Encoder {
 public:
  Int8Encoder(float factor, float peak) : factor_(factor) {
    // In bf16 the product need not be rounded first, as only half the peak comes close to a tie without being one.
    // Where rounding would lift that to 63.5, the next factor lifts it too.
    // There is no branch, as its outcome is random.
    const int lifts = static_cast<int>(peak * factor == 127) & static_cast<int>(double{peak} * factor < 127);
    if constexpr (kFused) factor_ = std::bit_cast<float>(std::bit_cast<int>(factor) + lifts);
  }

  HWY_INLINE Line operator()(const Stored<Type>* y) const {
    Line codes;
#pragma GCC unroll 2
    for (int first = 0; first < kBlock; first += kGroup) {
      const auto values = load_group<Type>(y + first);
      const auto sums = abreast([&](int i) HWY_ATTR { return lifted_products(values[i]); });
      const auto shorts = abreast([&](int i) HWY_ATTR { return low_halves<Type>(sums[i]); });
#pragma GCC unroll 2
      for (int i = 0; i < kAbreast; i += 2) {
        codes[(first + i * kPairSize) / kVectorBytes] = hn::OrderedDemote2To(kBytes, shorts[i], shorts[i + 1]);
      }
    }
    return codes;
  }

 private:
  static constexpr bool kFused = Type == DType::bf16;

  /// In the low half of a sum whose last bit has the weight 1.
  [[nodiscard]] HWY_INLINE Pair lifted_products(Pair values) const {
    const Vector factor = hn::Set(kFloats, factor_);
    const Vector lift = hn::Set(kFloats, 0x1.8p23F);
    return values.map(
        [&](Vector y) HWY_ATTR { return kFused ? hn::MulAdd(y, factor, lift) : hn::Add(hn::Mul(y, factor), lift); });
  }

  float factor_;
};

/// Completes e4m3 codes from their magnitudes, which saturate, and the signs of y.
template <DType Type>
HWY_INLINE Bytes signed_codes(Bytes magnitudes, const Stored<Type>* y) {
  const auto like_y = [&](int i) HWY_ATTR {
    if constexpr (Type == DType::f32) {
      const Pair values = load_pair<Type>(y + i);
      return hn::OrderedDemote2To(kShorts, hn::BitCast(kInts, values.a), hn::BitCast(kInts, values.b));
    } else {
      return hn::BitCast(kShorts, hn::LoadU(kHalves, y + i));
    }
  };
  const Bytes signs = hn::OrderedDemote2To(kBytes, like_y(0), like_y(kPairSize));
  return hn::OrAnd(hn::Min(magnitudes, hn::Set(kBytes, 0x7e)), signs, hn::SignBit(kBytes));
}

/// e4m3(y / operand), or e4m3(y·operand).
template <DType Type, bool Divide>
class E4m3Encoder {
 public:
  explicit E4m3Encoder(float operand) : operand_(operand) {}

  /// What is rescaled to 1.
  [[nodiscard]] float unit() const { return Divide ? operand_ : 1 / operand_; }

  HWY_INLINE Line operator()(const Stored<Type>* y) const {
    Line codes;
#pragma GCC unroll 2
    for (int first = 0; first < kBlock; first += kGroup) {
      auto values = load_group<Type>(y + first);
      values = abreast([&](int i) HWY_ATTR { return rescaled(values[i]); });
      values = abreast([&](int i) HWY_ATTR { return lifted(values[i]); });
      const auto magnitudes = abreast([&](int i) HWY_ATTR { return magnitudes_of(values[i]); });
#pragma GCC unroll 2
      for (int i = 0; i < kAbreast; i += 2) {
        const int at = first + i * kPairSize;
        const Bytes both = hn::OrderedDemote2To(kBytes, magnitudes[i], magnitudes[i + 1]);
        codes[at / kVectorBytes] = signed_codes<Type>(both, y + at);
      }
    }
    return codes;
  }

 private:
  static constexpr std::int16_t kOrigin = (127 - 6 + 20) << 7;

  [[nodiscard]] HWY_INLINE Pair rescaled(Pair values) const {
    const Vector by = hn::Set(kFloats, operand_);
    return values.map([&](Vector y) HWY_ATTR { return Divide ? hn::Div(hn::Abs(y), by) : hn::Mul(hn::Abs(y), by); });
  }

  /// Adding 2²⁰ times its binade rounds a magnitude to e4m3's steps, and leaves their number in the sum's low half and
  /// the exponent in its high half.
  static HWY_INLINE Pair lifted(Pair magnitudes) {
    return magnitudes.map([](Vector magnitude) HWY_ATTR {
      const Vector binade = hn::Max(hn::And(magnitude, hn::Inf(kFloats)), hn::Set(kFloats, 0x1p-6F));
      return hn::MulAdd(binade, hn::Set(kFloats, 0x1p20F), magnitude);
    });
  }

  /// 16 times the code, plus kOrigin.
  static HWY_INLINE Ints sixteenths(Vector sum) {
    return hn::WidenMulPairwiseAdd(kInts, hn::BitCast(kShorts, sum), hn::BitCast(kShorts, hn::Set(kInts, 0x10010)));
  }

  static HWY_INLINE Shorts magnitudes_of(Pair sums) {
    const Ints a = sixteenths(sums.a);
    const Ints b = sixteenths(sums.b);
    const Shorts both = Type == DType::bf16 ? low_halves<Type>({hn::BitCast(kFloats, a), hn::BitCast(kFloats, b)})
                                            : hn::OrderedDemote2To(kShorts, a, b);
    return hn::ShiftRight<4>(hn::Sub(both, hn::Set(kShorts, kOrigin)));
  }

  float operand_;
};

/// The same codes for bf16, with half the instructions. Doubling y adds 128 to its bits and 8 to a normal code, so the
/// code is (bits + an offset) / 16, where the offset depends on the mantissa alone. A code's step is more than eight
/// mantissas wide, so one offset serves each run of eight, and the 16 offsets fit a byte shuffle.
template <bool Divide, bool Saturate>
class TabledE4m3Encoder {
 public:
  using Exact = E4m3Encoder<DType::bf16, Divide>;

  explicit TabledE4m3Encoder(const Exact& exact) : exact_(exact) {
    constexpr int kMantissas = 128;
    const int binade = bf16_from_float(exact.unit()) / kMantissas * kMantissas;
    // Each run is a column, so that the loops below work on all runs at once.
    constexpr auto mantissas = [] {
      std::array<std::uint8_t, kMantissas> columns;
      for (int i = 0; i < kMantissas; ++i) columns[i] = static_cast<std::uint8_t>(i % kRuns * 8 + i / kRuns);
      return columns;
    }();
    std::array<std::uint16_t, kMantissas> samples;
    std::array<std::int8_t, kMantissas> codes;
    for (int i = 0; i < kMantissas; ++i) samples[i] = static_cast<std::uint16_t>(binade + mantissas[i]);
    for (int i = 0; i < kMantissas; i += kBlock) store_line(exact(&samples[i]), &codes[i]);

    // A run takes the least offset that brings each of its mantissas up to its code. All are within 64 of this one.
    const int typical = 16 * codes[0];
    std::array<std::uint8_t, kMantissas> least;
    for (int i = 0; i < kMantissas; ++i)
      least[i] = static_cast<std::uint8_t>(16 * codes[i] - mantissas[i] - typical + kLift);
    auto largest = hn::Zero(kTable);
    for (int i = 0; i < kMantissas; i += kRuns) largest = hn::Max(largest, hn::LoadU(kTable, &least[i]));
    hn::StoreU(largest, kTable, differences_.data());
    // An index's high byte is 0, so every lookup also brings the first entry in its high byte.
    common_ = static_cast<std::uint16_t>(typical - 16 * kSmallestNormal - binade - kLift - 256 * differences_[0]);
  }

  HWY_INLINE Line operator()(const std::uint16_t* y) const {
    Line codes;
    Halves seen = hn::Zero(kHalves);
#pragma GCC unroll 2
    for (int first = 0; first < kBlock; first += kGroup) {
      const auto bits = abreast([&](int i) HWY_ATTR { return hn::LoadU(kHalves, y + first + i * kPairSize); });
      const auto offsets = abreast([&](int i) HWY_ATTR { return offset_of(bits[i]); });
      // The steps from the smallest normal code, in bits 4 to 10. The sign stays where it was.
      const auto sixteenths =
          abreast([&](int i) HWY_ATTR { return hn::Add(hn::Add(bits[i], hn::Set(kHalves, common_)), offsets[i]); });
      const auto steps = abreast([&](int i) HWY_ATTR { return signed_steps(sixteenths[i]); });
#pragma GCC unroll 2
      for (int i = 0; i < kAbreast; i += 2) {
        seen = hn::Or3(seen, sixteenths[i], sixteenths[i + 1]);
        const Bytes both = saturated(hn::OrderedDemote2To(kOctets, steps[i], steps[i + 1]));
        codes[(first + i * kPairSize) / kVectorBytes] = hn::Add(both, hn::Set(kBytes, kSmallestNormal));
      }
    }
    // Subnormal codes follow another law. They are rare, as are values far beyond the largest code.
    const Halves beyond = hn::And(seen, hn::Set(kHalves, 0x7800));
    if (HWY_UNLIKELY(!hn::AllBits0(kHalves, beyond))) return exact_(y);
    return codes;
  }

 private:
  static constexpr int kRuns = 16;
  static constexpr int kLift = 64;  ///< Makes the differences positive.
  static constexpr std::int8_t kSmallestNormal = 8;
  static constexpr hn::Repartition<std::uint8_t, Floats> kOctets{};
  static constexpr hn::FixedTag<std::uint8_t, kRuns> kTable{};

  HWY_INLINE Halves offset_of(Halves bits) const {
    const Halves run = hn::And(hn::ShiftRight<3>(bits), hn::Set(kHalves, kRuns - 1));
    return hn::TableLookupBytes(hn::LoadDup128(kOctets, differences_.data()), run);
  }

  /// The shift leaves the sign in the high byte as 8, which 16 times over is the low byte's top bit.
  static HWY_INLINE Shorts signed_steps(Halves sixteenths) {
    const auto bytes = hn::BitCast(kOctets, hn::ShiftRight<4>(sixteenths));
    return hn::SatWidenMulPairwiseAdd(kShorts, bytes, hn::BitCast(kBytes, hn::Set(kShorts, 16 << 8 | 1)));
  }

  /// The unsigned minimum reaches only negative values, and the signed one only positive ones.
  static HWY_INLINE Bytes saturated(hn::Vec<decltype(kOctets)> steps) {
    if constexpr (!Saturate) return hn::BitCast(kBytes, steps);
    constexpr int kMost = 0x7e - kSmallestNormal;
    return hn::Min(hn::BitCast(kBytes, hn::Min(steps, hn::Set(kOctets, 0x80 + kMost))), hn::Set(kBytes, kMost));
  }

  Exact exact_;
  std::array<std::uint8_t, kRuns> differences_;
  std::uint16_t common_;
};

/// Calls `function` with the fastest encoder for this many elements. `saturate` says that some lie beyond 448.
template <DType Type, bool Divide, class Function>
HWY_INLINE void with_e4m3_encoder(float operand, std::int64_t elements, bool saturate, const Function& function) {
  const E4m3Encoder<Type, Divide> exact(operand);
  if constexpr (Type == DType::bf16) {
    // The table takes as long as a few blocks, and holds for normal y.
    if (elements >= 8 * kBlock && exact.unit() > 0x1p-100F && exact.unit() < 0x1p100F) {
      return saturate ? function(TabledE4m3Encoder<Divide, true>(exact))
                      : function(TabledE4m3Encoder<Divide, false>(exact));
    }
  }
  function(exact);
}

}  // namespace nibblebench::rmsnorm_quant::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
