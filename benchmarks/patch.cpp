#include <fmt/format.h>

#include <memory>
#include <optional>
#include <utility>

#include "nibblebench/benchmarks/families.hpp"
#include "nibblebench/benchmarks/table.hpp"

namespace nibblebench::benchmarks {
namespace {

using dense::patch::kFirstCallCounter;

/// The tuner prepares a row many times before it runs, and only the first of those is a first call.
void keep_first_call(Row& row) {
  const auto first = std::make_shared<std::optional<double>>();
  row.load_inputs = [first, load_inputs = std::move(row.load_inputs)](Device& device) {
    return [first, make = load_inputs(device)](const Config& config) {
      Workload workload = make(config);
      double& counter = workload.counters.at(kFirstCallCounter);
      *first = counter = first->value_or(counter);
      return workload;
    };
  };
}

std::string patch_summary(const Selection& /*selection*/, const DeviceInfo& /*info*/, std::span<const Result> results) {
  Table table({"patch embedding", "variant", "first call (us)", "steady (us)"});
  for (const Result& result : results) {
    const auto first_call = result.counters.find(kFirstCallCounter);
    if (first_call == result.counters.end()) continue;
    table.add({result.row->params.text(), result.row->variant, significant(first_call->second / 1e3),
               significant(result.seconds * 1e6)});
  }
  return table.empty() ? "" : fmt::format("\n{}", table.text());
}

}  // namespace

Family patch_family(std::vector<dense::patch::Variant> variants) {
  const auto grid = [variants = std::move(variants)](const Selection& selection, const DeviceInfo& info) {
    std::vector<Row> rows;
    if (!selection.shapes.empty() || !selection.tokens.empty()) return rows;
    for (const DType dtype : chosen_or(selection.dtypes, {DType::f16})) {
      const dense::patch::Problem problem{.dtype = dtype};
      add_rows(rows, {.family = "dense"}, variants, info, problem,
               [problem](Device& device) { return make_inputs(device, problem); });
    }
    for (Row& row : rows) keep_first_call(row);
    return rows;
  };
  return {.axes = {.dtype = true}, .rows = grid, .summary = patch_summary};
}

}  // namespace nibblebench::benchmarks
