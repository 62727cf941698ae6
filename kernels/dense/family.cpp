#include "nibblebench/dense/family.hpp"

#include <fmt/format.h>

#include <cmath>

#include "nibblebench/common/product_check.hpp"
#include "nibblebench/core/errors.hpp"

namespace nibblebench::dense {
namespace {

constexpr std::uint64_t kActivationSeed = 1;
constexpr std::uint64_t kWeightSeed = 2;

enum OperandIndex : std::uint8_t { kX, kWeights, kY, kWorkspace };

}  // namespace

void validate(const Problem& problem) {
  if (problem.m < 0 || problem.k < 1 || problem.n < 1) {
    throw InputError(fmt::format("dense needs M >= 0, K >= 1 and N >= 1, but the shape is {}x{}x{}", problem.m,
                                 problem.k, problem.n));
  }
  if (!is_activation_type(problem.dtype)) {
    throw InputError(fmt::format("dense takes f16, bf16 or f32, not {}", name_of(problem.dtype)));
  }
  checked_bytes(problem.dtype, problem.m, problem.k);
  checked_bytes(problem.dtype, problem.n, problem.k);
  checked_bytes(problem.dtype, problem.m, problem.n);
}

Params params(const Problem& problem) {
  return Params().add("m", problem.m).add("k", problem.k).add("n", problem.n).add("dtype", problem.dtype);
}

Work work(const Problem& problem) {
  const auto m = static_cast<double>(problem.m);
  const auto k = static_cast<double>(problem.k);
  const auto n = static_cast<double>(problem.n);
  return {.flops = 2 * m * k * n,
          .bytes = (m * k + n * k + m * n) * static_cast<double>(size_of(problem.dtype)),
          .operand_type = problem.dtype};
}

Inputs make_inputs(Device& device, const Problem& problem, const Inputs& given) {
  validate(problem);
  const auto make = [&](std::string_view name, ConstView own, std::int64_t rows, std::uint64_t seed, Normal normal) {
    if (own.empty()) return device.random(problem.dtype, rows, problem.k, seed, normal);
    require_shape(name, own, problem.dtype, rows, problem.k);
    return device.upload(own);
  };
  // Outputs then have a deviation of one at any K, far from f16's limits.
  const Normal weights{.deviation = 1 / std::sqrt(static_cast<float>(problem.k))};
  return {.x = make("x", given.x, problem.m, kActivationSeed, {}),
          .w = make("w", given.w, problem.n, kWeightSeed, weights)};
}

const std::vector<Variant>& variants() {
  static const std::vector<Variant> table;
  return table;
}

Workload make_workload(Device& device, const Variant& variant, const Problem& problem, const Inputs& inputs,
                       const Config& config) {
  validate(problem);
  require_shape("x", inputs.x, problem.dtype, problem.m, problem.k);
  require_shape("w", inputs.w, problem.dtype, problem.n, problem.k);
  const Prepared prepared = variant.prepare(device, problem, inputs, config);
  const auto weight_rows = [w = inputs.w](std::int64_t first, std::int64_t count) {
    return Tensor(w.slice_rows(first, count), w.owner);
  };
  return {.operands = {{"x", Role::input, inputs.x},
                       {"w", Role::input, prepared.weights},
                       {"y", Role::output, shape_only(problem.dtype, problem.m, problem.n)},
                       {"workspace", Role::scratch, shape_only(DType::u8, 1, prepared.workspace_bytes)}},
          .launch = [launch = prepared.launch](
                        Views views,
                        Stream stream) { launch(views[kX], views[kWeights], views[kY], views[kWorkspace], stream); },
          .check =
              [&device, weight_rows](Views views) {
                return check_product(
                    device, {.x = views[kX], .weight_rows = weight_rows, .fast_product = FastProduct::own}, views[kY]);
              },
          .saved =
              [&device, w = inputs.w](Views views) {
                return NamedTensors{
                    {"x", device.download(views[kX])}, {"w", device.download(w)}, {"y", device.download(views[kY])}};
              },
          .work = work(problem),
          .label = prepared.config};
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
