#include <fmt/format.h>

#include <numeric>

#include "nibblebench/core/errors.hpp"
#include "nibblebench/quantize/quantize.hpp"
#include "nibblebench/quantize/quantizer_cells.hpp"

namespace nibblebench::quant {
namespace {

Quantized allocate(Device& device, ConstView values, const Format& format) {
  const std::int64_t groups = format.groups(values.cols);
  Quantized matrix{
      .format = format,
      .dtype = values.dtype,
      .codes = device.allocate(DType::u8, values.rows, values.cols),
      .scales = device.allocate(format.scale_dtype(values.dtype), ceil_div(values.rows, format.block_rows), groups)};
  if (format.zero == Zero::integer) matrix.zeros = device.allocate(DType::u8, values.rows, groups);
  if (format.has_shifts()) matrix.shifts = device.allocate(values.dtype, values.rows, groups);
  if (format.global != GlobalScale::none) {
    matrix.row_scales = device.allocate(format.rule == Rule::qqq ? values.dtype : DType::f32, values.rows, 1);
  }
  return matrix;
}

Range range_of(Device& device, ConstView values) {
  Range whole;
  for (const Range& part : summarize_spans(device, values.rows, values.cols, FindRange{values})) whole.merge(part);
  return whole;
}

void quantize_by_hqq(Device& device, const Groups& groups) {
  constexpr int kMostRounds = 20;
  const std::int64_t rows = groups.out.scales.rows;
  const std::int64_t cols = groups.out.scales.cols;
  const Tensor state = device.allocate(DType::f32, 3 * rows, cols);
  const HqqGroups hqq{groups, state.slice_rows(0, rows), state.slice_rows(rows, rows),
                      state.slice_rows(2 * rows, rows)};
  for_each(device, rows, cols, StartHqq{hqq});
  float beta = 10;
  double last_error = HUGE_VAL;
  for (int round = 0; round < kMostRounds; ++round) {
    const float deadband = 0.99F * std::pow(beta, 1 / (MoveHqqZero::kNorm - 2));
    for_each(device, rows, cols, MoveHqqZero{hqq, beta, deadband});
    const std::vector<double> errors = summarize_spans(device, rows, cols, AddUp{hqq.errors});
    const double error = std::accumulate(errors.begin(), errors.end(), 0.0);
    if (error >= last_error) break;
    last_error = error;
    beta *= 1.01F;
  }
  for_each(device, rows, cols, FinishHqq{hqq});
}

}  // namespace

Quantized quantize(Device& device, const Tensor& values, const Format& format) {
  require_values(values);
  if (!format.quantized()) return {.dtype = values.dtype, .codes = values};
  if (format.rule == Rule::none) throw InputError("the format has no rule to quantize by");
  Quantized matrix = allocate(device, values, format);
  const Groups groups{
      values, {format, values.dtype, matrix.codes, matrix.scales, matrix.zeros, matrix.shifts, matrix.row_scales}};
  if (format.rule == Rule::hqq) {
    quantize_by_hqq(device, groups);
    return matrix;
  }
  const Range whole = format.group == kPerTensor || format.rule == Rule::nvfp4 ? range_of(device, values) : Range();
  for_each(device, matrix.scales.rows, matrix.scales.cols, QuantizeGroup{groups, whole});
  if (format.rule == Rule::qqq) for_each(device, values.rows, 1, ScaleQqqRow{groups});
  return matrix;
}

Tensor dequantize(Device& device, const QuantizedView& matrix, Rounding rounding, std::int64_t first,
                  std::int64_t count, bool widened) {
  if (first < 0 || count < 0 || count > matrix.codes.rows - first) {
    throw InputError(fmt::format("cannot take {} rows from row {} of {}", count, first, describe(matrix.codes)));
  }
  Tensor dense = device.allocate(widened ? DType::f32 : type_of(rounding, matrix.dtype), count, matrix.k());
  for_each(device, dense.rows, dense.cols, Dequantize{matrix, rounding, first, dense});
  return dense;
}

Tensor fake_quantize(Device& device, const Tensor& values, const Format& format) {
  if (!format.quantized()) return values;
  return dequantize(device, view_of(quantize(device, values, format)), Rounding::none, 0, values.rows);
}

Quantized upload(Device& device, const QuantizedView& matrix) {
  return transform_parts(matrix, [&](ConstView part) { return device.upload(part); });
}

void require_values(ConstView values) {
  if (!is_activation_type(values.dtype)) {
    throw InputError(fmt::format("the matrix is {}, but must be f16, bf16 or f32", describe(values)));
  }
  require_shape("the matrix", values, values.dtype, values.rows, std::max<std::int64_t>(values.cols, 1));
}

void require_density(double density) {
  if (density > 0 && density <= 1) return;
  throw InputError(fmt::format("the block density must be above 0 and at most 1, not {}", density));
}

void require_consistent(const QuantizedView& matrix) {
  const Format& format = matrix.format;
  const std::int64_t n = matrix.n();
  const std::int64_t k = matrix.k();
  if (!format.quantized()) return require_shape("the weights", matrix.codes, matrix.dtype, n, k);
  require_shape("codes", matrix.codes, DType::u8, n, matrix.paired_inputs > 0 ? ceil_div(k, 2) : k);
  // A shard of a layer under activation order keeps the groups of the whole layer.
  const bool reordered = !matrix.group_index.empty();
  const std::int64_t groups = reordered ? matrix.scales.cols : format.groups(k);
  if (reordered) require_shape("group_index", matrix.group_index, DType::i32, 1, k);
  require_shape("scales", matrix.scales, format.scale_dtype(matrix.dtype), ceil_div(n, format.block_rows), groups);
  if (format.zero == Zero::integer) {
    require_shape("offsets", matrix.zeros, matrix.zeros.dtype == DType::u8 ? DType::u8 : matrix.dtype, n, groups);
  }
  if (format.has_shifts()) require_shape("offsets", matrix.shifts, matrix.dtype, n, groups);
  if (format.global != GlobalScale::none) {
    require_shape("row_scales", matrix.row_scales, format.rule == Rule::qqq ? matrix.dtype : DType::f32, n, 1);
  }
}

}  // namespace nibblebench::quant
