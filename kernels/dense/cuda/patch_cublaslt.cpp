#include "nibblebench/dense/cuda/patch_cublaslt.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "nibblebench/core/errors.hpp"
#include "nibblebench/dense/arguments.hpp"
#include "nibblebench/dense/cuda/lt_product.hpp"
#include "nibblebench/dense/cuda/patch_gather.hpp"

namespace nibblebench::dense::cuda {
namespace {

/// K is padded with zeros, as the fast algorithms need rows that are aligned, and 3·14·14 is not.
LtProduct::Shape padded_shape(const patch::Problem& problem) {
  return {problem.tokens(), round_up(problem.k(), 16), problem.n, problem.dtype, problem.bias};
}

LtProduct::Algorithm choose_algorithm(const LtProduct& product, std::string_view config) {
  const std::vector<LtProduct::Algorithm> algorithms = product.algorithms();
  if (config.empty()) return algorithms.front();
  const auto found = std::ranges::find(algorithms, config, &LtProduct::Algorithm::config);
  if (found == algorithms.end()) throw InputError(fmt::format("cuBLASLt does not offer '{}' for this problem", config));
  return *found;
}

void require_plain(std::string_view name, ConstView view) {
  if (!view.contiguous()) throw InputError(fmt::format("{} must be contiguous on a GPU", name));
  require_aligned(name, view, LtProduct::kAlignment);
}

}  // namespace

std::vector<std::string> cublaslt_configs(const patch::Problem& problem) {
  const std::vector<LtProduct::Algorithm> algorithms = LtProduct(padded_shape(problem)).algorithms();
  std::vector<std::string> configs(algorithms.size());
  std::ranges::transform(algorithms, configs.begin(), &LtProduct::Algorithm::config);
  return configs;
}

patch::Prepared prepare_cublaslt(Device& device, const patch::Problem& problem, ConstView w, std::string_view config) {
  const LtProduct::Shape shape = padded_shape(problem);
  const LtProduct product(shape);
  const LtProduct::Algorithm algorithm = choose_algorithm(product, config);
  const Tensor padded = device.allocate(shape.dtype, shape.n, shape.k);
  device.fill_bytes(padded, 0);
  device.copy(padded.slice_cols(0, w.cols), w);
  const std::size_t patch_bytes = round_up(checked_bytes(shape.dtype, shape.m, shape.k), 256);
  return {.weights = padded,
          .workspace_bytes = patch_bytes + algorithm.workspace_bytes,
          .config = algorithm.config,
          .launch = [=](const patch::Arguments& arguments, Stream stream) {
            require_plain("the prepared w", arguments.weights);
            require_plain("the bias", arguments.bias);
            require_plain("y", arguments.y);
            const View patches{arguments.workspace.data, shape.dtype, shape.m, shape.k};
            gather_patches(problem, arguments.x, patches, stream);
            product.multiply(algorithm,
                             {patches.data, arguments.weights.data, arguments.bias.data, arguments.y.data,
                              arguments.workspace.row<std::byte>() + patch_bytes},
                             stream);
          }};
}

}  // namespace nibblebench::dense::cuda
