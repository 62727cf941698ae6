// A problem's name, work and inputs.
#include <fmt/format.h>

#include "nibblebench/dense/family.hpp"
#include "nibblebench/linear/family.hpp"

namespace nibblebench::linear {
namespace {

constexpr std::uint64_t kBiasSeed = 3;

/// Of all the weights, with their scales and the places of those that are kept. Padding is not counted.
double format_bytes(const Problem& problem, double kept_share) {
  const Format& format = problem.recipe.weights;
  const auto k = static_cast<double>(problem.k);
  const auto element = static_cast<double>(size_of(problem.dtype));
  double row = k * kept_share * (format.quantized() ? format.bits / 8.0 : element);
  if (problem.recipe.sparsity == Sparsity::two_of_four) row += k / 8;
  if (format.quantized() && format.group != kPerTensor) {
    double group = static_cast<double>(size_of(format.scale_dtype(problem.dtype))) / format.block_rows;
    if (format.has_shifts()) group += element;
    if (format.zero == Zero::integer) group += format.bits / 8.0;
    row += group * static_cast<double>(format.groups(problem.k));
  }
  return row * static_cast<double>(problem.n);
}

}  // namespace

double kept_share(const Problem& problem, const Quantized& weights) {
  if (problem.recipe.sparsity != Sparsity::block) return problem.recipe.sparsity == Sparsity::none ? 1 : 0.5;
  const std::int64_t tiles = ceil_div(problem.k, kBlockSide) * ceil_div(problem.n, kBlockSide);
  return static_cast<double>(weights.tiles.columns.cols) / static_cast<double>(tiles);
}

Work work(const Problem& problem, double kept_share) {
  Work work = dense::work({problem.m, problem.k, problem.n, problem.dtype});
  work.bytes = format_bytes(problem, kept_share) +
               static_cast<double>(problem.m * size_of(problem.dtype)) * static_cast<double>(problem.k + problem.n);
  if (problem.bias) work.bytes += static_cast<double>(problem.n * size_of(problem.dtype));
  if (problem.layer == Layer::mlp) {
    const Problem down{problem.recipe, problem.m, problem.n, problem.k, problem.dtype};
    work.flops *= 3;
    work.bytes = 2 * format_bytes(problem, kept_share) + format_bytes(down, kept_share) +
                 static_cast<double>((2 * problem.m + 1) * size_of(problem.dtype)) * static_cast<double>(problem.k);
  }
  const Code activations = problem.activations().code;
  if (activations != Code::unquantized) work.operand_type = activations == Code::integer ? DType::i8 : DType::e4m3;
  return work;
}

Params params(const Problem& problem) {
  Params list;
  list.add("sparsity", name_of(problem.recipe.sparsity)).add("layer", name_of(problem.layer));
  list.append(dense::params({problem.m, problem.k, problem.n, problem.dtype}));
  if (problem.recipe.sparsity == Sparsity::block && problem.density != kDefaultDensity) {
    list.add("density", fmt::format("{}", problem.density));
  }
  if (!problem.fused) list.add("fused", 0);
  if (problem.bias) list.add("bias", 1);
  return list;
}

Work work(const Problem& problem) {
  if (problem.recipe.sparsity == Sparsity::block) return work(problem, problem.density);
  return work(problem, kept_share(problem, {}));
}

Inputs make_inputs(Device& device, const Problem& problem, ConstView x, ConstView w) {
  validate(problem);
  const auto borrowed = [](ConstView view) {  // NOLINTNEXTLINE(cppcoreguidelines-pro-type-const-cast): only copied
    return Tensor({const_cast<void*>(view.data), view.dtype, view.rows, view.cols, view.stride}, {});
  };
  const dense::Inputs dense =
      dense::make_inputs(device, {problem.m, problem.k, problem.n, problem.dtype}, {borrowed(x), borrowed(w)});
  return {dense.x, dense.w, compress(device, dense.w, problem.recipe, problem.density),
          problem.bias ? device.random(problem.dtype, 1, problem.n, kBiasSeed) : Tensor()};
}

}  // namespace nibblebench::linear
