// Judges y = x·wᵀ + bias, element by element, for every family that multiplies matrices.
#pragma once

#include <cstdint>
#include <functional>

#include "nibblebench/common/activation.hpp"
#include "nibblebench/core/quantized.hpp"
#include "nibblebench/device/device.hpp"
#include "nibblebench/device/workload.hpp"

namespace nibblebench {

/// Which fast product stands in for f64 at large sizes on a GPU. No variant may be its own reference.
enum class FastProduct : std::uint8_t { cublas, own };

/// Hopper's fp8 tensor cores keep about 14 bits of a sum, and cut off the rest.
constexpr double kFp8SumRoundoff = 0x1p-11;

/// All views are in the device's memory.
struct Product {
  ConstView x;     ///< [M, K]
  ConstView bias;  ///< [1, N], or empty

  /// Rows [first, first + count) of the dense w, in x's type or in f32. Asking for a few at a time bounds the memory.
  std::function<Tensor(std::int64_t first, std::int64_t count)> weight_rows;

  FastProduct fast_product = FastProduct::cublas;
  Activation activation = Activation::none;  ///< Between the product and y.
  double sum_roundoff = 0;                   ///< What the sums may lose beyond f32's rounding, relative to their parts.
};

Product dense_product(ConstView x, const Tensor& w);

/// Of the weights as a kernel multiplies them. They and the device must outlive it.
Product exact_product(Device& device, ConstView x, const quant::Quantized& weights, quant::Rounding rounding,
                      bool fp8_sums);

/// Holds every element against f64, except on a GPU above 2³⁰ multiply-adds: there every element is held against the
/// fast product, and a seeded sample that touches every row and column against f64.
Check check_product(Device& device, const Product& product, ConstView y);

/// f32 [M, N], on the device.
struct ReferenceSums {
  Tensor values;
  Tensor slack;  ///< How far a right result may lie from each.
};

/// For a result of this type that a kernel uses but does not give. On a GPU they come from the plain f32 product.
ReferenceSums reference_sums(Device& device, const Product& product, DType dtype, std::int64_t n);

/// 10 · log10(Σ reference² / Σ (y − reference)²), by the same references. It is −inf if an output has overflowed.
double product_sqnr_db(Device& device, const Product& product, ConstView y);

}  // namespace nibblebench
