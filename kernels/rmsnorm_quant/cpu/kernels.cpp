// A thread takes whole rows.
#include <algorithm>
#include <array>

#include "nibblebench/common/cpu/simd_targets.hpp"
#include "nibblebench/rmsnorm_quant/backends.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "nibblebench/rmsnorm_quant/cpu/kernels.cpp"
#include <hwy/foreach_target.h>

#include "nibblebench/rmsnorm_quant/cpu/passes-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace nibblebench::rmsnorm_quant::cpu::HWY_NAMESPACE {
namespace {

/// Calls a lambda whose template parameter is the type.
template <class Function>
HWY_INLINE auto with_type(DType dtype, const Function& function) {
  if (dtype == DType::f32) return function.template operator()<DType::f32>();
  if (dtype == DType::f16) return function.template operator()<DType::f16>();
  return function.template operator()<DType::bf16>();
}

void fuse_row(const Arguments& arguments, std::int64_t token) {
  *arguments.scale.row<float>(token) = with_type(arguments.x.dtype, [&]<DType Type>() HWY_ATTR {
    alignas(kBlock) std::array<Stored<Type>, kMaxHidden> y;
    const float peak = normalize<Type, true>(arguments, token, y.data());
    if (arguments.q.dtype == DType::i8) {
      const float scale = int8_scale(peak);
      write_codes(arguments, token, y.data(), Int8Encoder<Type>(1 / scale, peak));
      return scale;
    }
    const float scale = e4m3_scale(std::min(peak, arguments.scale_ub.value_or(peak)));
    write_e4m3<Type, true>(arguments, token, y.data(), scale);
    return scale;
  });
}

void normalize_row(const Arguments& arguments, View y, std::int64_t token) {
  with_type(y.dtype,
            [&]<DType Type>() HWY_ATTR { normalize<Type, false>(arguments, token, y.row<Stored<Type>>(token)); });
}

float peak_of_row(ConstView y, std::int64_t token) {
  return with_type(y.dtype, [&]<DType Type>() HWY_ATTR {
    return peak_of<Type>(y.row<Stored<Type>>(token), static_cast<int>(y.cols));
  });
}

/// int8 takes the row's own scale, and e4m3 the one that has been stored for the tensor.
void quantize_row(const Arguments& arguments, ConstView y, std::int64_t token) {
  const Arguments outputs{.q = arguments.q};  // so that no input is fetched ahead
  with_type(y.dtype, [&]<DType Type>() HWY_ATTR {
    const auto* row = y.row<Stored<Type>>(token);
    if (arguments.q.dtype == DType::e4m3) {
      return write_e4m3<Type, false>(outputs, token, row, finite_ratio(1, *arguments.scale.row<float>()));
    }
    const float peak = peak_of_row(y, token);
    write_codes(outputs, token, row, Int8Encoder<Type>(finite_ratio(kLargestInt8, peak), peak));
    *arguments.scale.row<float>(token) = peak / kLargestInt8;
  });
}

}  // namespace
}  // namespace nibblebench::rmsnorm_quant::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace nibblebench::rmsnorm_quant::cpu {
namespace {

HWY_EXPORT(fuse_row);
HWY_EXPORT(normalize_row);
HWY_EXPORT(peak_of_row);
HWY_EXPORT(quantize_row);

/// Waking a thread costs about as much as this many elements.
bool worth_threads(ConstView x) { return x.rows > 1 && x.size() >= 1 << 14; }

}  // namespace

void fused(const Arguments& arguments, Stream stream) {
#pragma omp parallel for num_threads(stream.threads) if (worth_threads(arguments.x))
  for (std::int64_t token = 0; token < arguments.x.rows; ++token) HWY_DYNAMIC_DISPATCH(fuse_row)(arguments, token);
}

void unfused(const Arguments& arguments, const Intermediates& between, Stream stream) {
  const std::int64_t tokens = arguments.x.rows;
  float peak = 0;
#pragma omp parallel num_threads(stream.threads) if (worth_threads(arguments.x))
  {
#pragma omp for
    for (std::int64_t token = 0; token < tokens; ++token) {
      HWY_DYNAMIC_DISPATCH(normalize_row)(arguments, between.y, token);
    }
    if (arguments.q.dtype == DType::e4m3) {
#pragma omp for reduction(max : peak)
      for (std::int64_t token = 0; token < tokens; ++token) {
        peak = std::max(peak, HWY_DYNAMIC_DISPATCH(peak_of_row)(between.y, token));
      }
#pragma omp single
      *arguments.scale.row<float>() = peak / kLargestE4m3;
    }
#pragma omp for
    for (std::int64_t token = 0; token < tokens; ++token) {
      HWY_DYNAMIC_DISPATCH(quantize_row)(arguments, between.y, token);
    }
  }
}

}  // namespace nibblebench::rmsnorm_quant::cpu
#endif
