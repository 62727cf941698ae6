// What the families that multiply a model's layers share: their grid and their summary.
#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "nibblebench/benchmarks/family.hpp"

namespace nibblebench::benchmarks {

constexpr Axes kGemmAxes{.layers = true, .shape = true, .tokens = true, .dtype = true};

/// One product of the grid.
struct GemmCase {
  std::string model;  ///< Empty for a shape of --shape.
  Layer layer;
  std::int64_t m = 1;
  DType dtype = DType::f16;

  /// The start of a row for add_rows; `problem` is the family's params of this case.
  [[nodiscard]] Row row(std::string family, const Params& problem) const;
};

/// The models that run: those selected, or with no model and no shape the device's defaults.
std::vector<Model> gemm_models(const Selection& selection, const DeviceInfo& info);

std::vector<GemmCase> gemm_cases(const Selection& selection, const DeviceInfo& info);

/// Per model and token count: the time, the rates and the speed-up over dense of each variant.
std::string gemm_summary(const Selection& selection, const DeviceInfo& info, std::span<const Result> results);

}  // namespace nibblebench::benchmarks
