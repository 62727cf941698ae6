#include "nibblebench/check/product_check.hpp"

#include <fmt/format.h>

#include <span>

#include "nibblebench/check/reference.hpp"
#include "nibblebench/core/errors.hpp"
#include "nibblebench/quantize/quantize.hpp"

namespace nibblebench {
namespace {

void validate(const Product& product, ConstView y) {
  if (!is_activation_type(product.x.dtype) || !is_activation_type(y.dtype) || product.x.cols < 1) {
    throw InputError(fmt::format("cannot check a product from x = {} to y = {}", describe(product.x), describe(y)));
  }
  require_shape("x", product.x, product.x.dtype, y.rows, product.x.cols);
  require_shape("y", y, y.dtype, y.rows, y.cols);
  if (!product.bias.empty()) require_shape("the bias", product.bias, product.bias.dtype, 1, y.cols);
}

Finding judge(Device& device, const Product& product, ConstView y, const ReferenceSums& kept = {}) {
  validate(product, y);
  if (y.empty()) return {};
  const Outputs outputs{y,           product.bias, product.x.cols, product.activation, product.sum_roundoff,
                        kept.values, kept.slack};
#if NIBBLEBENCH_HAS_CUDA
  if (device.info().kind == DeviceKind::cuda) return judge_on_cuda(device, product, outputs);
#endif
  return judge_on_cpu(product, outputs, device.stream().threads);
}

}  // namespace

Tensor checked_weight_rows(const Product& product, std::int64_t first, std::int64_t count) {
  Tensor rows = product.weight_rows(first, count);
  require_shape("the reference's w", rows, rows.dtype == DType::f32 ? DType::f32 : product.x.dtype, count,
                product.x.cols);
  return rows;
}

Finding worst_of(Device& device, ConstView findings) {
  const Tensor host = device.download(findings);
  Finding worst{};
  for (const Finding& finding : std::span(host.row<Finding>(), host.bytes() / sizeof(Finding))) worst.merge(finding);
  return worst;
}

Check verdict(const Finding& worst) {
  if (worst.error == 0) return {};
  return {worst.error, fmt::format("y[{}, {}] is {:.9g}, but the reference is {:.9g}", worst.token, worst.channel,
                                   worst.got, worst.reference)};
}

double sqnr_db(const Finding& all) { return all.noise == 0 ? HUGE_VAL : 10 * std::log10(all.signal / all.noise); }

Product dense_product(ConstView x, const Tensor& w) {
  return {.x = x, .weight_rows = [w](std::int64_t first, std::int64_t count) {
            return Tensor(w.slice_rows(first, count), w.owner);
          }};
}

Product exact_product(Device& device, ConstView x, const quant::Quantized& weights, quant::Rounding rounding,
                      bool fp8_sums) {
  Product product = dense_product(x, weights.codes);
  if (weights.format.quantized()) {
    product.weight_rows = [&device, &weights, rounding, widened = x.dtype == DType::f32](std::int64_t first,
                                                                                         std::int64_t count) {
      return quant::dequantize(device, view_of(weights), rounding, first, count, widened);
    };
  } else if (weights.sparsity() == quant::Sparsity::none) {
    product.fast_product = FastProduct::own;  // the baseline is cuBLAS
  }
  if (fp8_sums) product.sum_roundoff = kFp8SumRoundoff;
  return product;
}

Check check_product(Device& device, const Product& product, ConstView y) { return verdict(judge(device, product, y)); }

ReferenceSums reference_sums(Device& device, const Product& product, DType dtype, std::int64_t n) {
  ReferenceSums sums{device.allocate(DType::f32, product.x.rows, n), device.allocate(DType::f32, product.x.rows, n)};
  judge(device, product, {sums.values.data, dtype, product.x.rows, n}, sums);
  return sums;
}

double product_sqnr_db(Device& device, const Product& product, ConstView y) {
  return sqnr_db(judge(device, product, y));
}

}  // namespace nibblebench
