// Which product a problem gets.
#include "nibblebench/linear/cuda/prepare.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <utility>

#include "nibblebench/core/errors.hpp"
#include "nibblebench/dense/dense.hpp"
#include "nibblebench/linear/cuda/fp8_product.hpp"
#include "nibblebench/linear/cuda/loop_product.hpp"
#include "nibblebench/linear/cuda/sparse/product.hpp"
#include "nibblebench/linear/cuda/stages.hpp"
#include "nibblebench/linear/cuda/wide_product.hpp"

namespace nibblebench::linear::cuda {
namespace {

constexpr std::string_view kCublasLt = "cublaslt";
constexpr std::string_view kWide = "wide-256x256";

// Up to here the weights' bytes bound an fp8 product. Our loop then keeps up on 16-bit tensor cores, whose sums are
// more exact, and it loads weights while the activations are quantized.
constexpr std::int64_t kMostFp8LoopTokens = 32;

// The loop's speed at int8 over the wide kernel's, when both fill the GPU.
constexpr double kLeastWideEfficiency = 0.7;

// The same for cuBLASLt at fp8 with a scale per row. With one per tensor it is level with the wide kernel at its best.
constexpr double kLeastWideFp8Efficiency = 0.9;

// A product other than the shared main loop's. It has one config.
struct Alternative {
  std::string_view config;
  bool preferred;
};

// The better first.
std::vector<Alternative> alternatives_for(const DeviceInfo& info, const Problem& problem) {
  const Format& weights = problem.recipe.weights;
  if (!info.use_hopper() || !problem.activations().quantized()) return {};
  const double efficiency = wide_efficiency(info, problem);
  if (weights.code == Code::e4m3) {
    const bool beats_cublaslt = weights.group == kPerRow && efficiency >= kLeastWideFp8Efficiency;
    return {{kWide, beats_cublaslt}, {kCublasLt, problem.m > kMostFp8LoopTokens}};
  }
  if (weights.bits != 8 || weights.group != kPerRow) return {};
  return {{kWide, efficiency >= kLeastWideEfficiency}};
}

bool is_sparse(const Problem& problem) { return problem.recipe.sparsity != Sparsity::none; }
bool is_baseline(const Problem& problem) { return !problem.recipe.weights.quantized() && !is_sparse(problem); }

Prepared prepare_baseline(Device& device, const Problem& problem, const Quantized& weights, const Config& config) {
  const dense::Prepared product = dense::prepare(device, weights.codes, problem.m, config);
  const Stages stages(device.info(), problem, Encoding::bytes);
  const bool has_norm = problem.has_norm();
  const auto staged = static_cast<std::int64_t>(has_norm ? stages.workspace_bytes() : 0);
  return {.weights = product.weights,
          .workspace_bytes = staged + product.workspace_bytes,
          .config = product.config,
          .launch = [=, multiply = product.launch](const Arguments& arguments, Stream stream) {
            // cuBLAS takes an x of any alignment.
            const ConstView x = has_norm ? stages.before(arguments, stream).x : arguments.x;
            const View scratch = arguments.workspace.slice_cols(staged, arguments.workspace.cols - staged);
            multiply({x.slice_cols(0, arguments.x.cols), arguments.weights, arguments.y, scratch}, stream);
            stages.after(arguments.y, arguments.y, false, stream);
          }};
}

}  // namespace

Refusal refusal(const DeviceInfo& info, const Problem& problem) {
  if (is_baseline(problem)) return std::nullopt;
  if (problem.dtype == DType::f32) return "on a GPU only the dense baseline runs in f32";
  if (problem.recipe.sparsity != Sparsity::block && cuda::configs(info, problem).empty()) {
    return fmt::format("no tile of this format fits the shared memory of {}", info.name);
  }
  return std::nullopt;
}

std::vector<Config> configs(const DeviceInfo& info, const Problem& problem) {
  if (is_baseline(problem)) return {};
  if (is_sparse(problem)) return sparse::configs(info, problem);
  std::vector<Config> all = loop_configs(info, problem);
  std::ptrdiff_t preferred = 0;
  for (const Alternative& alternative : alternatives_for(info, problem)) {
    all.emplace(alternative.preferred ? all.begin() + preferred++ : all.end(), alternative.config);
  }
  return all;
}

Prepared prepare(Device& device, const Problem& problem, const Quantized& weights, const Config& config) {
  if (is_baseline(problem)) return prepare_baseline(device, problem, weights, config);
  if (is_sparse(problem)) return sparse::prepare(device, problem, weights, config);
  for (const Alternative& alternative : alternatives_for(device.info(), problem)) {
    if (config.empty() ? !alternative.preferred : config != alternative.config) continue;
    std::optional<Prepared> prepared = alternative.config == kWide ? prepare_wide_product(device, problem, weights)
                                                                   : prepare_fp8_product(device, problem, weights);
    if (prepared) {
      prepared->config = alternative.config;
      return std::move(*prepared);
    }
    if (!config.empty()) throw InputError("this version of cuBLASLt has no fp8 kernel for the problem");
  }
  return prepare_loop_product(device, problem, weights, config);
}

}  // namespace nibblebench::linear::cuda
