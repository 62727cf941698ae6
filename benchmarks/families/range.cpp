#include "nibblebench/benchmarks/families/range.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cfloat>
#include <cmath>
#include <utility>

namespace nibblebench::benchmarks {
namespace {

[[noreturn]] void reject(std::string_view cause) {
  throw InputError(fmt::format("the input is out of range: {}", cause));
}

double count_infinite(ConstView matrix) {
  std::int64_t count = 0;
  for (std::int64_t row = 0; row < matrix.rows; ++row) {
    for (std::int64_t col = 0; col < matrix.cols; ++col) count += std::isinf(load(matrix, row, col)) ? 1 : 0;
  }
  return static_cast<double>(count);
}

/// Of the rows' 2-norms. A NaN counts as infinite.
double largest_norm(ConstView matrix) {
  double largest = 0;
  for (std::int64_t row = 0; row < matrix.rows; ++row) {
    double squares = 0;
    for (std::int64_t col = 0; col < matrix.cols; ++col) squares += std::pow(load(matrix, row, col), 2);
    largest = std::max(largest, std::isnan(squares) ? HUGE_VAL : squares);
  }
  return std::sqrt(largest);
}

/// `saved` has a product's tensors as --save-outputs names them.
void require_product_in_range(const NamedTensors& saved, bool has_norm) {
  if (has_norm && largest_norm(saved.at("x")) > std::sqrt(FLT_MAX)) reject("the norm's squares of x overflow f32");
  if (!saved.contains("w_dequant") && !saved.contains("w")) return;  // an MLP's norm bounds the rest
  double bound = 1;
  for (const std::string name : {"x", "w"}) {
    const Tensor& operand = saved.at(saved.contains(name + "_dequant") ? name + "_dequant" : name);
    const double norm = largest_norm(operand);
    if (std::isinf(norm)) reject(fmt::format("{} overflows {} when it is quantized", name, name_of(operand.dtype)));
    bound *= norm;
  }
  if (bound > FLT_MAX) reject(fmt::format("sums of x·w can reach {:.3g}, which overflows f32", bound));
}

}  // namespace

void watch_range(Row& row) {
  const bool has_norm = row.params.find("layer").starts_with("ln_") || row.params.find("layer") == "mlp";
  adjust_workloads(row, [has_norm](Device&, Workload& workload) {
    workload.check = [has_norm, check = std::move(workload.check), saved = workload.saved](Views views) {
      Check verdict = check(views);
      if (!verdict.passed()) require_product_in_range(saved(views), has_norm);
      return verdict;
    };
  });
  count_overflows(row);
}

void count_overflows(Row& row) {
  adjust_workloads(row, [](Device& device, Workload& workload) {
    const auto y = std::ranges::find(workload.operands, "y", &Operand::name) - workload.operands.begin();
    workload.result_counters = [&device, y, own = std::move(workload.result_counters)](Views views) {
      std::map<std::string, double> counters = own ? own(views) : std::map<std::string, double>();
      if (const double overflows = count_infinite(device.download(views[y])); overflows > 0) {
        counters[kOverflowsCounter] = overflows;
        counters.erase(kSqnrCounter);
      }
      return counters;
    };
  });
}

void require_in_range(Device& device, const rmsnorm_quant::Problem& problem, const rmsnorm_quant::Inputs& inputs) {
  const Tensor x = device.download(inputs.x);
  const Tensor residual = device.download(inputs.residual);
  const Tensor gain = device.download(inputs.weight);
  const auto require_finite = [&](std::string_view what, std::int64_t row, std::int64_t col, double value) {
    if (std::isfinite(round_to(problem.dtype, static_cast<float>(value)))) return;
    reject(fmt::format("{} is {:.6g} at [{}, {}], which overflows {}", what, value, row, col, name_of(problem.dtype)));
  };
  for (std::int64_t row = 0; row < x.rows; ++row) {
    const auto sum = [&](std::int64_t col) {
      return static_cast<double>(load(x, row, col)) + (residual.empty() ? 0 : load(residual, row, col));
    };
    double squares = 0;
    for (std::int64_t col = 0; col < x.cols; ++col) {
      require_finite("x + residual", row, col, sum(col));
      squares += sum(col) * sum(col);
    }
    if (squares > FLT_MAX)
      reject(fmt::format("the squares of token {} sum to {:.3g}, which overflows f32", row, squares));
    const double inverse_rms = 1 / std::sqrt(squares / static_cast<double>(x.cols) + problem.eps);
    for (std::int64_t col = 0; col < x.cols; ++col) {
      const double normalized = round_to(problem.dtype, static_cast<float>(sum(col) * inverse_rms));
      require_finite("the normalized x times weight", row, col, normalized * load(gain, 0, col));
    }
  }
}

std::string overflow_of(const Result& result) {
  const auto count = result.counters.find(kOverflowsCounter);
  if (count == result.counters.end()) return "";
  return fmt::format("the input is out of range: {:.0f} of the outputs overflow {}", count->second,
                     result.row->params.find("dtype"));
}

}  // namespace nibblebench::benchmarks
