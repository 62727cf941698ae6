#include "nibblebench/quantize/cpu/rows.hpp"

#include <algorithm>

#include "nibblebench/common/cpu/simd_targets.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "nibblebench/quantize/cpu/rows.cpp"
#include <hwy/foreach_target.h>

#include "nibblebench/common/cpu/transform-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace nibblebench::quant::cpu::HWY_NAMESPACE {
namespace {

using namespace simd::HWY_NAMESPACE;

/// Rounds to a float format, overflow aside.
struct Precision {
  float aligner;  ///< 2^(mantissa bits dropped); 0 drops nothing.
  float least_normal;

  static Precision of(DType dtype) {
    if (dtype == DType::f32) return {0, 0};
    return dtype == DType::f16 ? Precision{0x1p13F, 0x1p-14F} : Precision{0x1p16F, 0x1p-126F};
  }

  static Precision of(Code code) {
    return code == Code::e4m3 ? Precision{0x1p20F, 0x1p-6F} : Precision{0x1p21F, 0x1p-14F};
  }

  /// The last bit of the sum has the weight of the format's, so the addition does the rounding.
  HWY_INLINE Vector operator()(Vector value) const {
    const Vector power = hn::Max(hn::And(value, all(HUGE_VALF)), all(least_normal));
    const Vector large = hn::Mul(power, all(aligner));
    return hn::CopySignToAbs(hn::Sub(hn::Add(hn::Abs(value), large), large), value);
  }
};

/// The mean of (value − centre)^Power. Short stretches are summed in f32, and those in f64.
template <int Power>
float central_moment(std::span<const float> row, float centre) {
  constexpr std::size_t kStretch = std::size_t{32} * kLanes;
  double total = 0;
  for (std::size_t first = 0; first < row.size(); first += kStretch) {
    Vector sums = hn::Zero(Floats());
    const auto add = [&](Floats, Vector value) HWY_ATTR {
      const Vector offset = hn::Sub(value, all(centre));
      sums = Power == 1 ? hn::Add(sums, offset) : hn::MulAdd(offset, offset, sums);
    };
    hn::Foreach(Floats(), &row[first], std::min(kStretch, row.size() - first), all(centre), add);
    total += hn::ReduceSum(Floats(), sums);
  }
  return static_cast<float>(total / static_cast<double>(row.size()));
}

Moments normalize_row(std::span<float> row, DType dtype, const Norm& norm) {
  const float mean = norm.centres ? central_moment<1>(row, 0) : 0;
  const float inverse = 1 / std::sqrt(central_moment<2>(row, mean) + norm.epsilon);
  const Precision round = Precision::of(dtype);
  transform(row, [=](Vector value) HWY_ATTR { return round(hn::Mul(hn::Sub(value, all(mean)), all(inverse))); });
  for (std::int64_t k = 0; k < norm.weight.size(); ++k)
    row[k] = round_to(dtype, times(row[k], load(norm.weight, 0, k)));
  return {mean, inverse};
}

Range range_of_row(std::span<const float> row) {
  Vector least = all(row.front());
  Vector greatest = least;
  hn::Foreach(Floats(), row.data(), row.size(), least, [&](Floats, Vector value) HWY_ATTR {
    least = hn::Min(least, value);
    greatest = hn::Max(greatest, value);
  });
  return {hn::ReduceMin(Floats(), least), hn::ReduceMax(Floats(), greatest)};
}

/// Each becomes its code's number times `factor`.
void round_row_to_codes(std::span<float> row, const Format& format, DType dtype, Scaling scaling, float factor) {
  const Precision round_product = Precision::of(format.wide ? DType::f32 : dtype);
  const Precision round_code = Precision::of(format.code);
  const bool divides = format.scale_type != ScaleType::layer;
  const bool integer = format.code == Code::integer;
  const float low = integer ? format.lowest() - scaling.zero : -format.largest();
  const float high = integer ? format.highest() - scaling.zero : format.largest();
  transform(row, [=](Vector value) HWY_ATTR {
    const Vector quotient =
        divides ? hn::Div(value, all(scaling.scale)) : round_product(hn::Mul(value, all(scaling.inverse)));
    const Vector scaled = hn::Clamp(quotient, all(low), all(high));
    return hn::Mul(integer ? hn::Round(scaled) : round_code(scaled), all(factor));
  });
}

}  // namespace
}  // namespace nibblebench::quant::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace nibblebench::quant::cpu {
namespace {

HWY_EXPORT(normalize_row);
HWY_EXPORT(range_of_row);
HWY_EXPORT(round_row_to_codes);

}  // namespace

Moments normalize(std::span<float> row, DType dtype, const Norm& norm) {
  return HWY_DYNAMIC_DISPATCH(normalize_row)(row, dtype, norm);
}

Range range_of(std::span<const float> row) { return HWY_DYNAMIC_DISPATCH(range_of_row)(row); }

void round_to_codes(std::span<float> row, const Format& format, DType dtype, Range range) {
  const Scaling scaling = scaling_of(format, dtype, range);
  HWY_DYNAMIC_DISPATCH(round_row_to_codes)(row, format, dtype, scaling, scaling.scale);
}

float round_to_numbers(std::span<float> row, const Format& format, DType dtype, Range range) {
  const Scaling scaling = scaling_of(format, dtype, range);
  HWY_DYNAMIC_DISPATCH(round_row_to_codes)(row, format, dtype, scaling, 1);
  return scaling.scale;
}

void round_to_codes(std::span<float> row, const Format& format, DType dtype) {
  const auto length = static_cast<std::size_t>(format.group_length(std::ssize(row)));
  for (std::size_t first = 0; first < row.size(); first += length) {
    const std::span group = row.subspan(first, std::min(length, row.size() - first));
    round_to_codes(group, format, dtype, range_of(group));
  }
}

}  // namespace nibblebench::quant::cpu
#endif
