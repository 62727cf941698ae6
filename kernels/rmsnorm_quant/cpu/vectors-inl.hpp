// Rounding and encoding on vectors of f32. Included once for each Highway target.
// Wherever a multiply-add may or may not be fused its product is exact, so every target gives the same bits.
#if defined(NIBBLEBENCH_RMSNORM_QUANT_CPU_VECTORS_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef NIBBLEBENCH_RMSNORM_QUANT_CPU_VECTORS_INL
#undef NIBBLEBENCH_RMSNORM_QUANT_CPU_VECTORS_INL
#else
#define NIBBLEBENCH_RMSNORM_QUANT_CPU_VECTORS_INL
#endif

#include "nibblebench/common/cpu/convert-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace nibblebench::rmsnorm_quant::cpu::HWY_NAMESPACE {

using namespace simd::HWY_NAMESPACE;

constexpr Floats kFloats;
constexpr hn::Repartition<std::int32_t, Floats> kInts;
constexpr hn::Repartition<std::int16_t, Floats> kShorts;
constexpr hn::Repartition<std::int8_t, Floats> kBytes;

using Ints = hn::Vec<decltype(kInts)>;
using Bytes = hn::Vec<decltype(kBytes)>;

template <DType Type>
HWY_INLINE Vector load_wide(const Stored<Type>* from) {
  return widen<Type>(hn::LoadU(StoredLanes<Type>(), from));
}

/// The nearest values of the type, still as f32. For bf16 that holds for magnitudes from 2⁻¹²⁶ to 2¹¹².
template <DType Type>
HWY_INLINE Vector rounded(Vector values) {
  if constexpr (Type == DType::bf16) {
    // Veltkamp's split: the first difference has room for only 8 bits of the value.
    const Vector shift = hn::Set(kFloats, 0x1p16F);
    return hn::MulSub(values, shift, hn::MulSub(values, shift, values));
  } else {
    return widen<Type>(narrow<Type>(values));
  }
}

/// Four vectors as one of bytes, saturating. `adjust` is applied half way, where it costs half as much.
template <class Adjust>
HWY_INLINE Bytes to_bytes(Ints a, Ints b, Ints c, Ints d, const Adjust& adjust) {
  return hn::OrderedDemote2To(kBytes, adjust(hn::OrderedDemote2To(kShorts, a, b)),
                              adjust(hn::OrderedDemote2To(kShorts, c, d)));
}

HWY_INLINE Bytes to_bytes(Ints a, Ints b, Ints c, Ints d) {
  return to_bytes(a, b, c, d, [](auto shorts) HWY_ATTR { return shorts; });
}

struct ToInt8 {
  HWY_INLINE Bytes operator()(Vector a, Vector b, Vector c, Vector d) const {
    return to_bytes(nearest(a), nearest(b), nearest(c), nearest(d));
  }

 private:
  /// The sum's last bit has the weight 1. Unlike NearestInt, this spends nothing on values beyond 2²².
  static HWY_INLINE Ints nearest(Vector values) {
    const Vector aligner = hn::Set(kFloats, 0x1.8p23F);
    return hn::Sub(hn::BitCast(kInts, hn::Add(values, aligner)), hn::BitCast(kInts, aligner));
  }
};

/// Saturating.
struct ToE4m3 {
  HWY_INLINE Bytes operator()(Vector a, Vector b, Vector c, Vector d) const {
    const Bytes magnitudes =
        to_bytes(sixteenths(a), sixteenths(b), sixteenths(c), sixteenths(d),
                 [](auto sum) HWY_ATTR { return hn::ShiftRight<4>(hn::Sub(sum, hn::Set(kShorts, kOrigin))); });
    const Bytes signs =
        to_bytes(hn::BitCast(kInts, a), hn::BitCast(kInts, b), hn::BitCast(kInts, c), hn::BitCast(kInts, d));
    return hn::OrAnd(hn::Min(magnitudes, hn::Set(kBytes, 0x7e)), signs, hn::SignBit(kBytes));
  }

 private:
  static constexpr std::int16_t kOrigin = (127 - 6 + 20) << 7;

  /// 16 times the magnitude's code, plus kOrigin. Adding 2²⁰ times the binade rounds the magnitude to e4m3's steps,
  /// and leaves their number in the sum's low half and the exponent in its high half.
  static HWY_INLINE Ints sixteenths(Vector values) {
    const Vector binade = hn::Max(hn::And(values, hn::Inf(kFloats)), hn::Set(kFloats, 0x1p-6F));
    const Vector sum = hn::MulAdd(binade, hn::Set(kFloats, 0x1p20F), hn::Abs(values));
    return hn::WidenMulPairwiseAdd(kInts, hn::BitCast(kShorts, sum), hn::BitCast(kShorts, hn::Set(kInts, 0x10010)));
  }
};

}  // namespace nibblebench::rmsnorm_quant::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
