// Vectors of f32 to and from the activation types. Included once for each Highway target.
#if defined(NIBBLEBENCH_COMMON_CPU_CONVERT_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef NIBBLEBENCH_COMMON_CPU_CONVERT_INL
#undef NIBBLEBENCH_COMMON_CPU_CONVERT_INL
#else
#define NIBBLEBENCH_COMMON_CPU_CONVERT_INL
#endif

#include <hwy/highway.h>

#include <cstdint>
#include <type_traits>

#include "nibblebench/core/dtype.hpp"

HWY_BEFORE_NAMESPACE();
namespace nibblebench::simd::HWY_NAMESPACE {
namespace hn = hwy::HWY_NAMESPACE;

using Floats = hn::CappedTag<float, 16>;
using Vector = hn::Vec<Floats>;
constexpr int kLanes = hn::MaxLanes(Floats());

/// An element as it lies in memory.
template <DType Type>
using Stored = std::conditional_t<Type == DType::f32, float, std::uint16_t>;

template <DType Type>
using StoredLanes = hn::Rebind<Stored<Type>, Floats>;

template <DType Type>
HWY_INLINE Vector widen(hn::Vec<StoredLanes<Type>> stored) {
  if constexpr (Type == DType::f32) {
    return stored;
  } else if constexpr (Type == DType::bf16) {
    return hn::PromoteTo(Floats(), hn::BitCast(hn::Rebind<hwy::bfloat16_t, Floats>(), stored));
  } else {
    const Vector wide = hn::PromoteTo(Floats(), hn::BitCast(hn::Rebind<hwy::float16_t, Floats>(), stored));
    if constexpr (HWY_TARGET <= HWY_AVX2) return wide;
    // Without the instruction, Highway reads infinities and NaNs as numbers from 2¹⁶ on.
    return hn::Or(wide, hn::IfThenElseZero(hn::Ge(hn::Abs(wide), hn::Set(Floats(), 0x1p16F)), hn::Inf(Floats())));
  }
}

template <DType Type>
HWY_INLINE hn::Vec<StoredLanes<Type>> narrow(Vector wide) {
  if constexpr (Type == DType::f32) {
    return wide;
  } else {
    using Half = std::conditional_t<Type == DType::f16, hwy::float16_t, hwy::bfloat16_t>;
    return hn::BitCast(StoredLanes<Type>(), hn::DemoteTo(hn::Rebind<Half, Floats>(), wide));
  }
}

}  // namespace nibblebench::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
