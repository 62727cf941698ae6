#include "nibblebench/linear/check.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "nibblebench/check/product_check.hpp"
#include "nibblebench/linear/norm_cells.hpp"

namespace nibblebench::linear {
namespace {

Check check_moments(Device& device, ConstView x, ConstView moments, const quant::Norm& norm = {}) {
  const auto rows = summarize_spans(device, x.rows, 1, JudgeMoments{x, moments, norm});
  const auto worst = std::ranges::max_element(rows, {}, &JudgeMoments::Summary::error);
  return {worst->error, fmt::format("token {} has a mean of {:.9g} and an inverse deviation of {:.9g}, but the "
                                    "references are {:.9g} and {:.9g}",
                                    worst - rows.begin(), worst->got.mean, worst->got.inverse_deviation,
                                    worst->reference.mean, worst->reference.inverse_deviation)};
}

Tensor normalized(Device& device, ConstView x, ConstView moments, ConstView weight = {}) {
  Tensor out = device.allocate(x.dtype, x.rows, x.cols);
  for_each(device, x.rows, x.cols, Normalize{x, moments, weight, out});
  return out;
}

Tensor after_norm(Device& device, const Problem& problem, const Tensor& x, ConstView moments) {
  return problem.has_norm() ? normalized(device, x, moments) : x;
}

Product as_layer(Product product, const Problem& problem, ConstView bias) {
  product.bias = bias;
  product.activation = problem.output_activation();
  return product;
}

}  // namespace

Tensor multiplied_x(Device& device, const Problem& problem, const Inputs& inputs, const Outcome& outcome) {
  return quant::fake_quantize(device, after_norm(device, problem, inputs.x, outcome.moments), problem.activations());
}

Check check_layer(Device& device, const Problem& problem, const Inputs& inputs, const Outcome& outcome) {
  if (problem.m == 0) return {};
  Check norm = problem.has_norm() ? check_moments(device, inputs.x, outcome.moments) : Check();
  if (!norm.passed()) return norm;

  const Tensor x = multiplied_x(device, problem, inputs, outcome);
  const Product product = exact_product(device, x, inputs.weights, outcome.rounding, outcome.fp8_sums);
  Check outputs = check_product(device, as_layer(product, problem, inputs.bias), outcome.y);
  return outputs.error >= norm.error ? outputs : norm;
}

double sqnr_db(Device& device, const Problem& problem, const Inputs& inputs, const Outcome& outcome) {
  const Tensor x = after_norm(device, problem, inputs.x, outcome.moments);
  return product_sqnr_db(device, as_layer(dense_product(x, inputs.w), problem, inputs.bias), outcome.y);
}

Check check_mlp(Device& device, const Problem& problem, const Mlp& mlp, const PreparedMlp& prepared,
                const Arguments& arguments) {
  const ConstView& x = arguments.x;
  if (x.rows == 0) return {};
  const Tensor workspace = device.allocate(DType::u8, 1, static_cast<std::int64_t>(prepared.workspace_for(x.rows)));
  const Tensor again = device.allocate(x.dtype, x.rows, x.cols);
  device.fill_bytes(workspace, 0xff);
  prepared.launch({.x = x, .weights = arguments.weights, .y = again, .workspace = workspace}, device.stream());
  const MlpWorkspace work(problem, x.rows, workspace.data);
  Check norm = check_moments(device, x, work.moments, {.centres = false, .epsilon = mlp.epsilon});
  if (!norm.passed()) return norm;

  const auto sums_of = [&](const Tensor& values, const Quantized& weights, const gemm::Choice& choice) {
    const Tensor multiplied = quant::fake_quantize(device, values, activations_at(problem, x.rows));
    return reference_sums(device, exact_product(device, multiplied, weights, choice.rounding, choice.fp8_sums),
                          problem.dtype, weights.n());
  };
  const Tensor h = normalized(device, x, work.moments, mlp.norm_weight);
  const ReferenceSums gate = sums_of(h, mlp.gate, prepared.choices[0]);
  const ReferenceSums up = sums_of(h, mlp.up, prepared.choices[1]);
  const Finding worst = worst_of(device, work.inner, JudgeInner{mlp.gating, view_of(gate), view_of(up), work.inner});
  Check inner{worst.error, fmt::format("the gated value [{}, {}] is {:.9g}, but the reference is {:.9g}", worst.token,
                                       worst.channel, worst.got, worst.reference)};
  if (!inner.passed()) return inner;

  const ReferenceSums down = sums_of({work.inner, {}}, mlp.down, prepared.choices[2]);
  const Check outputs = verdict(worst_of(device, arguments.y, JudgeResidual{view_of(down), x, arguments.y}));
  return std::ranges::max({outputs, inner, norm}, {}, &Check::error);
}

double sqnr_db(Device& device, const Problem& problem, const MlpInputs& inputs, ConstView y) {
  Problem plain = problem;
  plain.recipe = {};
  plain.m = 0;  // so that cuBLAS's layouts are not raced
  Mlp mlp = inputs.weights;
  mlp.gate = compress(device, inputs.gate, plain.recipe);
  mlp.up = compress(device, inputs.up, plain.recipe);
  mlp.down = compress(device, inputs.down, plain.recipe);
  const Prepared baseline = prepare(device, plain, mlp);
  const Tensor workspace = device.allocate(DType::u8, 1, static_cast<std::int64_t>(baseline.workspace_for(y.rows)));
  const Tensor unused = device.allocate(y.dtype, y.rows, y.cols);
  baseline.launch({.x = inputs.x, .weights = baseline.weights, .y = unused, .workspace = workspace}, device.stream());
  const ConstView inner = MlpWorkspace(problem, y.rows, workspace.data).inner;
  const ReferenceSums down = reference_sums(device, dense_product(inner, inputs.down), y.dtype, y.cols);
  return nibblebench::sqnr_db(worst_of(device, y, JudgeResidual{view_of(down), inputs.x, y}));
}

}  // namespace nibblebench::linear
