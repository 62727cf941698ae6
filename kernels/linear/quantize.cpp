#include <fmt/format.h>

#include <numeric>

#include "nibblebench/core/errors.hpp"
#include "nibblebench/linear/linear.hpp"
#include "nibblebench/linear/quantizer_cells.hpp"
#include "nibblebench/linear/requirements.hpp"

namespace nibblebench::linear {
namespace {

Quantized allocate(Device& device, ConstView values, const Format& format) {
  const std::int64_t groups = values.cols / format.group_length(values.cols);
  Quantized matrix{.format = format,
                   .dtype = values.dtype,
                   .codes = device.allocate(DType::u8, values.rows, values.cols),
                   .scales = device.allocate(values.dtype, values.rows, groups)};
  if (format.zero == Zero::integer) matrix.zeros = device.allocate(DType::u8, values.rows, groups);
  if (format.zero == Zero::shift) matrix.shifts = device.allocate(values.dtype, values.rows, groups);
  if (format.rule == Rule::qqq) matrix.row_scales = device.allocate(values.dtype, values.rows, 1);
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
  require_whole_groups(format, values.cols);
  Quantized matrix = allocate(device, values, format);
  const Groups groups{
      values, {format, values.dtype, matrix.codes, matrix.scales, matrix.zeros, matrix.shifts, matrix.row_scales}};
  if (format.rule == Rule::hqq) {
    quantize_by_hqq(device, groups);
    return matrix;
  }
  const Range whole = format.group == kPerTensor ? range_of(device, values) : Range();
  for_each(device, values.rows, matrix.scales.cols, QuantizeGroup{groups, whole});
  if (format.rule == Rule::qqq) for_each(device, values.rows, 1, ScaleQqqRow{groups});
  return matrix;
}

Quantized compress(Device& device, const Tensor& w, const Recipe& recipe, double density) {
  if (const auto reason = why_unpaired(recipe)) throw InputError(*reason);
  if (recipe.sparsity == Sparsity::none) return quantize(device, w, recipe.weights);
  if (recipe.sparsity == Sparsity::block) return prune_blocks(device, w, density);
  const Quantized pruned = prune_two_of_four(device, w);
  Quantized weights = quantize(device, pruned.codes, recipe.weights);
  weights.kept = pruned.kept;
  return weights;
}

Tensor dequantize(Device& device, const QuantizedView& matrix, Rounding rounding, std::int64_t first,
                  std::int64_t count) {
  if (first < 0 || count < 0 || count > matrix.codes.rows - first) {
    throw InputError(fmt::format("cannot take {} rows from row {} of {}", count, first, describe(matrix.codes)));
  }
  Tensor dense = device.allocate(rounding == Rounding::none ? DType::f32 : matrix.dtype, count, matrix.codes.cols);
  for_each(device, dense.rows, dense.cols, Dequantize{matrix, rounding, first, dense});
  return dense;
}

}  // namespace nibblebench::linear
