// Elements as pairs of f32 vectors. Included once for each Highway target.
// Wherever a multiply-add may or may not be fused its product is exact, so every target gives the same bits.
#if defined(NIBBLEBENCH_RMSNORM_QUANT_CPU_PAIRS_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef NIBBLEBENCH_RMSNORM_QUANT_CPU_PAIRS_INL
#undef NIBBLEBENCH_RMSNORM_QUANT_CPU_PAIRS_INL
#else
#define NIBBLEBENCH_RMSNORM_QUANT_CPU_PAIRS_INL
#endif

#include "nibblebench/common/cpu/convert-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace nibblebench::rmsnorm_quant::cpu::HWY_NAMESPACE {

using namespace simd::HWY_NAMESPACE;

constexpr Floats kFloats;
constexpr hn::Repartition<std::uint32_t, Floats> kWords;
constexpr hn::Repartition<std::uint16_t, Floats> kHalves;
constexpr int kPairSize = 2 * kLanes;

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

template <DType Type>
HWY_INLINE Pair load_pair(const Stored<Type>* from) {
  if constexpr (Type == DType::bf16) {
    const auto words = hn::BitCast(kWords, hn::LoadU(kHalves, from));
    return {hn::BitCast(kFloats, hn::ShiftLeft<16>(words)),
            hn::BitCast(kFloats, hn::And(words, hn::Set(kWords, 0xffff0000U)))};
  } else {
    const StoredLanes<Type> lanes;
    return {widen<Type>(hn::LoadU(lanes, from)), widen<Type>(hn::LoadU(lanes, from + kLanes))};
  }
}

/// bf16 values must have been rounded already.
template <DType Type>
HWY_INLINE void store_pair(Pair values, Stored<Type>* to) {
  if constexpr (Type == DType::bf16) {
    const auto words = hn::Or(hn::ShiftRight<16>(hn::BitCast(kWords, values.a)), hn::BitCast(kWords, values.b));
    hn::StoreU(hn::BitCast(kHalves, words), kHalves, to);
  } else {
    hn::StoreU(narrow<Type>(values.a), StoredLanes<Type>(), to);
    hn::StoreU(narrow<Type>(values.b), StoredLanes<Type>(), to + kLanes);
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

/// The nearest values of the type.
template <DType Type>
HWY_INLINE Pair rounded(Pair values) {
  return values.map([](Vector value) HWY_ATTR {
    if constexpr (Type == DType::bf16) {
      const auto bits = hn::BitCast(kWords, value);
      const auto odd = hn::And(hn::ShiftRight<16>(bits), hn::Set(kWords, 1));
      const auto carried = hn::Add(hn::Add(bits, hn::Set(kWords, 0x7fff)), odd);
      return hn::BitCast(kFloats, hn::And(carried, hn::Set(kWords, 0xffff0000U)));
    } else {
      return widen<Type>(narrow<Type>(value));
    }
  });
}

/// The bf16 values nearest to 2⁻¹⁶ times these, in two instructions: Veltkamp's split, whose product has room for only
/// the upper 8 bits of what it takes away. Results below 2⁻¹²⁶ keep more bits, and a zero loses its sign.
HWY_INLINE Pair rounded_fraction(Pair values) {
  return values.map([](Vector value)
                        HWY_ATTR { return hn::Sub(value, hn::Mul(value, hn::Set(kFloats, 1 - 0x1p-16F))); });
}

/// T(T(v·r)·gain), ready for store_pair.
template <DType Type>
HWY_INLINE Pair normalized(Pair v, float inverse_rms, Pair gain) {
  if constexpr (Type == DType::bf16) {
    return rounded_fraction(rounded_fraction(v * pair_of(inverse_rms * 0x1p32F)) * gain);
  } else {
    return rounded<Type>(v * pair_of(inverse_rms)) * gain;
  }
}

}  // namespace nibblebench::rmsnorm_quant::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
