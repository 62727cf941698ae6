// Pruned and quantized matrices, one code to a byte: what the quantizers give, and what each device packs from.
#pragma once

#include <cstdint>

#include "nibblebench/core/tensor.hpp"
#include "nibblebench/linear/format.hpp"

namespace nibblebench::linear {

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
  Matrix scales;      ///< T [rows, groups]. A scale per tensor is repeated in every row.
  Matrix zeros;       ///< u8 [rows, groups], with Zero::integer.
  Matrix shifts;      ///< T [rows, groups], with Zero::shift.
  Matrix row_scales;  ///< T [rows, 1], with Rule::qqq.

  /// With 2:4, u8 [rows, ⌈K / 4⌉]: two of the low four bits are set, those of the run's kept places. In a short last
  /// run they may lie past K.
  Matrix kept;
  BasicTiles<Matrix> tiles;  ///< With block sparsity.
};

using Tiles = BasicTiles<Tensor>;
using Quantized = BasicQuantized<Tensor>;
using QuantizedView = BasicQuantized<ConstView>;

inline QuantizedView view_of(const Quantized& q) {
  return {q.format,     q.dtype, q.codes,
          q.scales,     q.zeros, q.shifts,
          q.row_scales, q.kept,  {q.tiles.row_offsets, q.tiles.columns, q.tiles.values}};
}

/// What one group's codes mean.
struct Affine {
  float zero = 0;
  float scale = 1;
  float shift = 0;
};

NIBBLEBENCH_HOST_DEVICE inline Affine affine_at(const QuantizedView& q, std::int64_t row, std::int64_t group) {
  return {q.zeros.empty() ? q.format.fixed_zero() : load(q.zeros, row, group), load(q.scales, row, group),
          q.shifts.empty() ? 0 : load(q.shifts, row, group)};
}

/// The int8 that QQQ's product takes in place of a code. The row's scale applies to the sum.
NIBBLEBENCH_HOST_DEVICE inline float qqq_level(float number, Affine affine) {
  return clamped(rintf((number - affine.zero) * affine.scale), -128, 127);
}

/// How a code becomes the number that is multiplied.
enum class Rounding : std::uint8_t {
  none,       ///< To f32 only. So it is where scales apply to sums.
  once,       ///< To T, as by one fused multiply-add.
  each_step,  ///< To T after every operation, as torchao dequantizes. For QQQ that leaves out the step to int8.
};

NIBBLEBENCH_HOST_DEVICE inline float value_of(const QuantizedView& q, std::int64_t row, std::int64_t k, Affine affine,
                                              Rounding rounding) {
  const float number = number_of(q.format.code, q.codes.row<std::uint8_t>(row)[k]);
  const bool qqq = q.format.rule == Rule::qqq;
  if (rounding == Rounding::each_step) {
    const float scale = qqq ? round_to(q.dtype, affine.scale * load(q.row_scales, row, 0)) : affine.scale;
    return round_to(q.dtype, round_to(q.dtype, times(number - affine.zero, scale)) + affine.shift);
  }
  // The product is exact in f64, so a fused multiply-add would give the same.
  const double product = static_cast<double>(number - affine.zero) * affine.scale;
  const float exact =
      qqq ? qqq_level(number, affine) * load(q.row_scales, row, 0) : static_cast<float>(product + affine.shift);
  return rounding == Rounding::once ? round_to(q.dtype, exact) : exact;
}

/// One element's value.
NIBBLEBENCH_HOST_DEVICE inline float value_at(const QuantizedView& q, std::int64_t row, std::int64_t k,
                                              Rounding rounding = Rounding::none) {
  if (!q.format.quantized()) return load(q.codes, row, k);
  return value_of(q, row, k, affine_at(q, row, k / q.format.group_length(q.codes.cols)), rounding);
}

}  // namespace nibblebench::linear
