// Elements as pairs of f32 vectors. Included once for each Highway target.
// No result depends on whether a multiply-add is fused, so every target gives the same bits.
#if defined(NIBBLEBENCH_RMSNORM_QUANT_CPU_PAIRS_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef NIBBLEBENCH_RMSNORM_QUANT_CPU_PAIRS_INL
#undef NIBBLEBENCH_RMSNORM_QUANT_CPU_PAIRS_INL
#else
#define NIBBLEBENCH_RMSNORM_QUANT_CPU_PAIRS_INL
#endif

#include "nibblebench/common/cpu/convert-inl.hpp"
#include "nibblebench/core/tensor.hpp"

HWY_BEFORE_NAMESPACE();
namespace nibblebench::rmsnorm_quant::cpu::HWY_NAMESPACE {

using namespace simd::HWY_NAMESPACE;

constexpr Floats kFloats;
constexpr hn::Repartition<std::uint32_t, Floats> kWords;
constexpr hn::Repartition<std::uint16_t, Floats> kHalves;
constexpr int kPairSize = 2 * kLanes;

using Halves = hn::Vec<decltype(kHalves)>;

/// kPairSize consecutive elements: the first half and the second, but for bf16 the even and the odd ones, which
/// take one instruction each.
struct Pair {
  Vector a;
  Vector b;

  template <class Function>
  [[nodiscard]] HWY_INLINE Pair map(const Function& function) const {
    return {function(a), function(b)};
  }
};

HWY_INLINE Pair operator+(Pair left, Pair right) { return {hn::Add(left.a, right.a), hn::Add(left.b, right.b)}; }
HWY_INLINE Pair operator*(Pair left, Pair right) { return {hn::Mul(left.a, right.a), hn::Mul(left.b, right.b)}; }
HWY_INLINE Pair pair_of(float value) { return {hn::Set(kFloats, value), hn::Set(kFloats, value)}; }

HWY_INLINE Pair widen_bf16(Halves bits) {
  const auto words = hn::BitCast(kWords, bits);
  return {hn::BitCast(kFloats, hn::ShiftLeft<16>(words)),
          hn::BitCast(kFloats, hn::And(words, hn::Set(kWords, 0xffff0000U)))};
}

/// `into`, with the upper or the lower half of each lane replaced by the other half of `from`.
template <bool Upper>
HWY_INLINE Halves with_crossed_halves(Vector into, Vector from) {
  const Halves kept = hn::BitCast(kHalves, into);
  const auto words = hn::BitCast(kWords, from);
#if HWY_TARGET <= HWY_AVX3
  // One masked shuffle, which Highway has no name for.
  constexpr __mmask64 kLowerBytes = 0x3333333333333333;
  const auto crossed = hn::Dup128VecFromValues(kWords, 0x01000302, 0x05040706, 0x09080b0a, 0x0d0c0f0e);
  return {_mm512_mask_shuffle_epi8(kept.raw, Upper ? ~kLowerBytes : kLowerBytes, words.raw, crossed.raw)};
#else
  return Upper ? hn::OddEven(hn::BitCast(kHalves, hn::ShiftLeft<16>(words)), kept)
               : hn::OddEven(kept, hn::BitCast(kHalves, hn::ShiftRight<16>(words)));
#endif
}

/// The halves of a bf16 pair's lanes, in the elements' order.
HWY_INLINE Halves upper_halves(Pair values) { return with_crossed_halves<false>(values.b, values.a); }
HWY_INLINE Halves lower_halves(Pair values) { return with_crossed_halves<true>(values.a, values.b); }

template <DType Type>
HWY_INLINE Pair load_pair(const Stored<Type>* from) {
  if constexpr (Type == DType::bf16) {
    return widen_bf16(hn::LoadU(kHalves, from));
  } else {
    const StoredLanes<Type> lanes;
    return {widen<Type>(hn::LoadU(lanes, from)), widen<Type>(hn::LoadU(lanes, from + kLanes))};
  }
}

/// The nearest values of a type that the processor converts to: not bf16.
template <DType Type>
HWY_INLINE Pair converted(Pair values) {
  return values.map([](Vector value) HWY_ATTR { return widen<Type>(narrow<Type>(value)); });
}

/// Stores the nearest values of the type, and returns them.
template <DType Type>
HWY_INLINE Pair store_pair(Pair values, Stored<Type>* to) {
  if constexpr (Type == DType::bf16) {
    // The lower half's top bit carries. Taking 1 from that half beside an even upper one stops only a tie.
    const Halves upper = upper_halves(values);
    const Halves lower = hn::SaturatedSub(lower_halves(values), hn::AndNot(upper, hn::Set(kHalves, 1)));
    const Halves bits = hn::Add(upper, hn::ShiftRight<15>(lower));
    hn::StoreU(bits, kHalves, to);
    return widen_bf16(bits);
  } else {
    hn::StoreU(narrow<Type>(values.a), StoredLanes<Type>(), to);
    hn::StoreU(narrow<Type>(values.b), StoredLanes<Type>(), to + kLanes);
    return converted<Type>(values);
  }
}

/// As f32, in the elements' order.
template <DType Type>
HWY_INLINE void store_floats(Pair values, float* to) {
  if constexpr (Type == DType::bf16) {
    hn::StoreInterleaved2(values.a, values.b, kFloats, to);
  } else {
    store_pair<DType::f32>(values, to);
  }
}

/// The bf16 values nearest to 2⁻¹⁶ times these, in two instructions: Veltkamp's split, whose product has room for only
/// the upper 8 bits of what it takes away. Results below 2⁻¹²⁶ keep more bits, and a zero loses its sign.
HWY_INLINE Pair rounded_fraction(Pair values) {
  return values.map([](Vector value)
                        HWY_ATTR { return hn::Sub(value, hn::Mul(value, hn::Set(kFloats, 1 - 0x1p-16F))); });
}

/// The largest magnitude so far, of elements as they are stored: magnitudes are ordered as their bits are.
template <class Lanes>
class Peak {
 public:
  HWY_INLINE Peak() : largest_(hn::Zero(Bits())) {}

  HWY_INLINE void take(hn::Vec<Lanes> values) {
    largest_ = hn::Max(largest_, hn::AndNot(hn::SignBit(Bits()), hn::BitCast(Bits(), values)));
  }

  template <DType Type>
  [[nodiscard]] HWY_INLINE float value() const {
    const auto element = hn::ReduceMax(Bits(), largest_);
    return load({&element, Type, 1, 1}, 0, 0);
  }

 private:
  using Bits = hn::RebindToSigned<Lanes>;

  hn::Vec<Bits> largest_;
};

}  // namespace nibblebench::rmsnorm_quant::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
