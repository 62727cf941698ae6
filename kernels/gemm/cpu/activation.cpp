#include "nibblebench/gemm/cpu/activation.hpp"

#include <algorithm>
#include <array>

#include "nibblebench/common/cpu/simd_targets.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "nibblebench/gemm/cpu/activation.cpp"
#include <hwy/foreach_target.h>
// Only after foreach_target.h.
#include <hwy/contrib/math/math-inl.h>

#include "nibblebench/common/cpu/transform-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace nibblebench::simd::HWY_NAMESPACE {
namespace {

/// exp(−|value|), which cannot overflow.
HWY_INLINE Vector decay(Vector value) { return hn::Exp(Floats(), hn::Neg(hn::Min(hn::Abs(value), all(100)))); }

HWY_INLINE Vector sigmoid(Vector value) {
  const Vector small = decay(value);
  return hn::Div(hn::IfNegativeThenElse(value, small, all(1)), hn::Add(small, all(1)));
}

HWY_INLINE Vector normal_cdf(Vector value) {
  const Vector t = hn::Div(all(1), hn::MulAdd(hn::Abs(value), all(kNormalTailSlope), all(1)));
  Vector series = all(0);
  for (const float term : normal_tail_series()) series = hn::MulAdd(series, t, all(term));
  const Vector tail = hn::Mul(hn::Mul(series, t), decay(hn::Mul(hn::Mul(value, all(0.5F)), value)));
  return hn::IfNegativeThenElse(value, tail, hn::Sub(all(1), tail));
}

HWY_INLINE Vector activated(Activation activation, Vector x) {
  const Vector bounded = hn::Max(x, all(kLeastGatedInput));
  switch (activation) {
    case Activation::sigmoid:
      return sigmoid(x);
    case Activation::relu:
      return hn::ZeroIfNegative(x);
    case Activation::leaky_relu:
      return hn::Max(x, hn::Mul(x, all(kLeakyReluSlope)));
    case Activation::relu6:
      return hn::Clamp(x, all(0), all(6));
    case Activation::gelu:
      return hn::Mul(bounded, normal_cdf(x));
    case Activation::silu:
      return hn::Mul(bounded, sigmoid(x));
    case Activation::hardswish:
      return hn::Mul(bounded, hn::Clamp(hn::Mul(hn::Add(x, all(3)), all(1.0F / 6)), all(0), all(1)));
    default:
      return x;
  }
}

void activate_row(std::span<float> row, Activation activation) {
  transform(row, [=](Vector x) HWY_ATTR { return hn::IfThenElse(hn::IsNaN(x), x, activated(activation, x)); });
}

}  // namespace
}  // namespace nibblebench::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace nibblebench::simd {
namespace {

HWY_EXPORT(activate_row);

}  // namespace

void apply_activation(std::span<float> row, Activation activation) {
  HWY_DYNAMIC_DISPATCH(activate_row)(row, activation);
}

std::span<float> apply_gating(std::span<float> row, const Gating& gating) {
  if (!gating.gated()) {
    std::ranges::transform(row, row.begin(), Gating::squared_relu<float>);
    return row;
  }
  const std::span h = row.first(row.size() / 2);
  const bool erf = gating.kind == Gating::Kind::gelu;
  std::array<float, 256> factors;
  for (std::size_t first = 0; first < h.size(); first += factors.size()) {
    const std::span run = std::span(factors).first(std::min(factors.size(), h.size() - first));
    const float* const pairs = &row[2 * first];
    const auto gate = [&](std::size_t i) { return gating.clamped_gate(pairs[2 * i]); };
    for (std::size_t i = 0; i < run.size(); ++i)
      run[i] = gate(i) * (gating.slope() + gating.curve() * gate(i) * gate(i));
    apply_activation(run, erf ? Activation::gelu : Activation::sigmoid);
    for (std::size_t i = 0; i < run.size(); ++i) run[i] *= (erf ? 1 : gate(i)) * gating.up_factor(pairs[2 * i + 1]);
    std::ranges::copy(run, &h[first]);
  }
  return h;
}

}  // namespace nibblebench::simd
#endif
