// Pruned and quantized matrices in a plain layout: what quantizers and checkpoints give, and what each device packs
// from.
#pragma once

#include <cmath>
#include <cstdint>

#include "nibblebench/core/format.hpp"
#include "nibblebench/core/int4_weights.hpp"
#include "nibblebench/core/tensor.hpp"

namespace nibblebench::quant {

constexpr int kBlockSide = 64;

/// How many of its tiles a matrix keeps at this density. The margin stops 0.3 · 10 from rounding up to 4.
inline std::int64_t kept_tiles(std::int64_t tiles, double density) {
  return static_cast<std::int64_t>(std::ceil(static_cast<double>(tiles) * density * (1 - 1e-12)));
}

/// Block-CSR form. Tiles at the matrix's edges are padded with zeros.
template <class Matrix>
struct BasicTiles {
  Matrix row_offsets;  ///< i32 [1, rows of tiles + 1]
  Matrix columns;      ///< i32 [1, tiles], rising within a row of tiles.
  Matrix values;       ///< T [tiles · 64, 64]
};

/// A pruned value is exactly zero in `codes`. Parts that the format does not have are empty.
template <class Matrix>
struct BasicQuantized {
  Format format;
  DType dtype = DType::bf16;  ///< T

  Matrix codes;       ///< u8 [rows, K]; for an unquantized format, the values in T.
  Matrix scales;      ///< [⌈rows / block_rows⌉, groups]. A scale per tensor is repeated in every row.
  Matrix zeros;       ///< u8 or T [rows, groups], with Zero::integer.
  Matrix shifts;      ///< T [rows, groups], where the format has them.
  Matrix row_scales;  ///< [rows, 1], with a global scale: f32, or for QQQ T. Fused layers so keep one each.

  /// With 2:4, u8 [rows, ⌈K / 4⌉]: two of the low four bits are set, those of the run's kept places. In a short last
  /// run they may lie past K.
  Matrix kept;
  BasicTiles<Matrix> tiles;  ///< With block sparsity.

  std::int64_t paired_inputs = 0;  ///< If not 0 it is K, and a byte has two codes: an even k in its low nibble.
  Matrix group_index;              ///< i32 [1, K]: each input's group under activation order.

  [[nodiscard]] NIBBLEBENCH_HOST_DEVICE std::int64_t n() const { return codes.rows; }
  [[nodiscard]] NIBBLEBENCH_HOST_DEVICE std::int64_t k() const {
    return paired_inputs > 0 ? paired_inputs : codes.cols;
  }

  [[nodiscard]] Sparsity sparsity() const {
    if (!tiles.row_offsets.empty()) return Sparsity::block;
    return kept.empty() ? Sparsity::none : Sparsity::two_of_four;
  }
};

using Tiles = BasicTiles<Tensor>;
using Quantized = BasicQuantized<Tensor>;
using QuantizedView = BasicQuantized<ConstView>;

/// change(part) for each of the tensors.
template <class Matrix, class Change>
auto transform_parts(const BasicQuantized<Matrix>& q, const Change& change) {
  return BasicQuantized<decltype(change(q.codes))>{
      q.format,
      q.dtype,
      change(q.codes),
      change(q.scales),
      change(q.zeros),
      change(q.shifts),
      change(q.row_scales),
      change(q.kept),
      {change(q.tiles.row_offsets), change(q.tiles.columns), change(q.tiles.values)},
      q.paired_inputs,
      change(q.group_index)};
}

inline QuantizedView view_of(const Quantized& q) {
  return transform_parts(q, [](ConstView part) { return part; });
}

constexpr Format int4_format(std::int64_t group, ZeroPoint zero_point) {
  const Zero asymmetric = zero_point == ZeroPoint::shift ? Zero::minimum : Zero::integer;
  return {Rule::none, Code::integer, 4, group, zero_point == ZeroPoint::symmetric ? Zero::fixed : asymmetric};
}

/// The same weights, with nothing copied.
template <class Matrix>
BasicQuantized<Matrix> as_quantized(const BasicInt4Weights<Matrix>& w) {
  static_assert(kPerChannel == kPerRow);
  return {.format = int4_format(w.group, w.zero_point),
          .dtype = w.dtype(),
          .codes = w.codes,
          .scales = w.scales,
          .zeros = w.zero_point == ZeroPoint::integer ? w.offsets : Matrix(),
          .shifts = w.zero_point == ZeroPoint::shift ? w.offsets : Matrix(),
          .paired_inputs = w.k,
          .group_index = w.group_index};
}

NIBBLEBENCH_HOST_DEVICE inline std::uint8_t code_at(const QuantizedView& q, std::int64_t row, std::int64_t k) {
  const auto* codes = q.codes.row<std::uint8_t>(row);
  return q.paired_inputs > 0 ? codes[k / 2] >> (k % 2 * 4) & 15 : codes[k];
}

NIBBLEBENCH_HOST_DEVICE inline std::int64_t group_at(const QuantizedView& q, std::int64_t k) {
  if (!q.group_index.empty()) return q.group_index.row<std::int32_t>()[k];
  return q.format.group > 0 ? k / q.format.group : 0;
}

/// What one group's codes mean, before any global scale.
struct Affine {
  float zero = 0;
  float scale = 1;
  float shift = 0;
};

NIBBLEBENCH_HOST_DEVICE inline Affine affine_at(const QuantizedView& q, std::int64_t row, std::int64_t group) {
  const std::int64_t block = q.format.block_rows == 1 ? row : row / q.format.block_rows;
  const float scale = q.scales.dtype == DType::u8 ? float_from_e8m0(q.scales.row<std::uint8_t>(block)[group])
                                                  : load(q.scales, block, group);
  return {q.zeros.empty() ? q.format.fixed_zero() : load(q.zeros, row, group), scale,
          q.shifts.empty() ? 0 : load(q.shifts, row, group)};
}

/// A value under a row's global scale, if the format has one.
NIBBLEBENCH_HOST_DEVICE inline float globally_scaled(const QuantizedView& q, std::int64_t row, float value) {
  if (q.row_scales.empty()) return value;
  const float global = load(q.row_scales, row, 0);
  return q.format.global == GlobalScale::divides ? value / global : times(value, global);
}

/// The int8 that QQQ's product takes in place of a code. The row's scale applies to the sum.
NIBBLEBENCH_HOST_DEVICE inline float qqq_level(float number, Affine affine) {
  return clamped(rintf((number - affine.zero) * affine.scale), -128, 127);
}

/// How a code becomes the number that is multiplied.
enum class Rounding : std::uint8_t {
  none,        ///< To f32 only. So it is where scales apply to sums.
  once,        ///< To T, as by one fused multiply-add.
  each_step,   ///< To T after every operation, as torchao dequantizes. For QQQ that leaves out the step to int8.
  to_11_bits,  ///< To f16's precision, with f32's range.
};

/// The type that holds such numbers.
constexpr DType type_of(Rounding rounding, DType dtype) {
  return rounding == Rounding::once || rounding == Rounding::each_step ? dtype : DType::f32;
}

/// An inexact f32 with its last bit set cannot pass for a tie, so rounding it again equals rounding once.
NIBBLEBENCH_HOST_DEVICE inline float rounded_once(DType dtype, double product, float shift) {
  const double sum = product + shift;
  const auto nearest = static_cast<float>(sum);
  if (dtype == DType::f32 || !(fabsf(nearest) < HUGE_VALF)) return nearest;
  const double lost_in_sum = fabs(product) >= fabsf(shift) ? shift - (sum - product) : product - (sum - shift);
  const double lost = (sum - nearest) + lost_in_sum;
  if (lost == 0) return round_to(dtype, nearest);
  const std::uint32_t towards_zero = std::bit_cast<std::uint32_t>(nearest) - ((lost < 0) != (sum < 0) ? 1 : 0);
  return round_to(dtype, std::bit_cast<float>(towards_zero | 1));
}

/// One element's value.
NIBBLEBENCH_HOST_DEVICE inline float value_at(const QuantizedView& q, std::int64_t row, std::int64_t k,
                                              Rounding rounding = Rounding::none) {
  if (!q.format.quantized()) return load(q.codes, row, k);
  const Affine affine = affine_at(q, row, group_at(q, k));
  const float number = number_of(q.format.code, code_at(q, row, k));
  const float scale = globally_scaled(q, row, affine.scale);
  if (rounding == Rounding::each_step) {
    const float product = times(number - affine.zero, q.format.rule == Rule::qqq ? round_to(q.dtype, scale) : scale);
    return round_to(q.dtype, round_to(q.dtype, product) + affine.shift);
  }
  const DType dtype = rounding == Rounding::once ? q.dtype : DType::f32;
  if (q.format.rule == Rule::qqq) return round_to(dtype, globally_scaled(q, row, qqq_level(number, affine)));
  const float value = rounded_once(dtype, static_cast<double>(number - affine.zero) * scale, affine.shift);
  if (rounding != Rounding::to_11_bits || !(fabsf(value) < HUGE_VALF)) return value;
  const auto bits = std::bit_cast<std::uint32_t>(value);
  return std::bit_cast<float>((bits + 0xfff + (bits >> 13 & 1)) & ~0x1fffU);
}

}  // namespace nibblebench::quant
