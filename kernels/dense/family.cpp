#include "nibblebench/dense/family.hpp"

#include <algorithm>
#include <climits>

#include "nibblebench/check/product_check.hpp"
#include "nibblebench/dense/cuda/cublas_gemm.hpp"
#include "nibblebench/gemm/cpu/panel_schedule.hpp"

namespace nibblebench::dense {
namespace {

enum OperandIndex : std::uint8_t { kX, kWeights, kY, kWorkspace };

Prepared prepare_variant(Device& device, const Problem& problem, const Inputs& inputs, const Config& config) {
  return prepare(device, inputs.w, problem.m, config);
}

#if NIBBLEBENCH_HAS_CUDA
Refusal cublas_refusal(const DeviceInfo& /*info*/, const Problem& problem) {
  if (std::max({problem.m, problem.k, problem.n}) > INT_MAX) return "M, K and N must be below 2^31";
  return std::nullopt;
}

std::vector<Config> layouts(const DeviceInfo& /*info*/, const Problem& /*problem*/) {
  return {cuda::kLayoutNames.begin(), cuda::kLayoutNames.end()};
}
#endif

}  // namespace

const std::vector<Variant>& variants() {
  static const std::vector<Variant> table{
      {.name = "auto",
       .device = DeviceKind::cpu,
       .configs = [](const DeviceInfo&, const Problem&) { return simd::schedule_configs(); },
       .prepare = prepare_variant},
#if NIBBLEBENCH_HAS_CUDA
      {.name = "cublas",
       .device = DeviceKind::cuda,
       .supports = cublas_refusal,
       .configs = layouts,
       .prepare = prepare_variant},
#endif
  };
  return table;
}

Workload make_workload(Device& device, const Variant& variant, const Problem& problem, const Inputs& inputs,
                       const Config& config) {
  validate(problem);
  require_shape("x", inputs.x, problem.dtype, problem.m, problem.k);
  require_shape("w", inputs.w, problem.dtype, problem.n, problem.k);
  const Prepared prepared = variant.prepare(device, problem, inputs, config);
  return {.operands = {{"x", Role::input, inputs.x},
                       {"w", Role::input, prepared.weights},
                       {"y", Role::output, shape_only(problem.dtype, problem.m, problem.n)},
                       {"workspace", Role::scratch,
                        shape_only(DType::u8, 1, static_cast<std::int64_t>(prepared.workspace_bytes))}},
          .launch = [launch = prepared.launch](
                        Views views,
                        Stream stream) { launch({views[kX], views[kWeights], views[kY], views[kWorkspace]}, stream); },
          .check =
              [&device, w = inputs.w](Views views) {
                Product product = dense_product(views[kX], w);
                product.fast_product = FastProduct::own;
                return check_product(device, product, views[kY]);
              },
          .saved =
              [&device, w = inputs.w](Views views) {
                return NamedTensors{
                    {"x", device.download(views[kX])}, {"w", device.download(w)}, {"y", device.download(views[kY])}};
              },
          .work = work(problem),
          .label = prepared.config,
          .redrawable = {{"x", {}}}};
}

std::vector<Problem> awkward_problems() {
  std::vector<Problem> problems;
  for (const DType dtype : {DType::f16, DType::bf16, DType::f32}) {
    problems.insert(problems.end(), {{0, 64, 64, dtype},
                                     {1, 1, 1, dtype},
                                     {1, 232, 464, dtype},
                                     {3, 769, 33, dtype},
                                     {17, 1031, 95, dtype},
                                     {257, 72, 130, dtype}});
  }
  return problems;
}

}  // namespace nibblebench::dense
