#include "nibblebench/benchmarks/gemm.hpp"

#include <fmt/format.h>

#include <utility>

namespace nibblebench::benchmarks {
namespace {

std::vector<std::int64_t> default_tokens(const Selection& selection, const DeviceInfo& info) {
  using Counts = std::vector<std::int64_t>;
  if (info.kind == DeviceKind::cpu) return selection.quick ? Counts{1, 16} : Counts{1, 4, 16, 64};
  return selection.quick ? Counts{1, 16, 128, 2048} : powers_of_two(2048);
}

}  // namespace

Row GemmCase::row(std::string family, const Params& problem) const {
  Row row{.family = std::move(family),
          .race = fmt::format("gemm/{}/{}x{}x{}/{}", model, m, layer.k, layer.n, name_of(dtype))};
  if (!model.empty()) {
    row.params.add("model", model);
    row.layer_count = layer.count;
  }
  row.params.append(problem);
  return row;
}

std::vector<Model> gemm_models(const Selection& selection, const DeviceInfo& info) {
  if (!selection.models.empty() || !selection.shapes.empty()) return selection.models;
  std::vector<Model> models = default_models();
  if (selection.quick || info.kind == DeviceKind::cpu) models.resize(1);
  return models;
}

std::vector<GemmCase> gemm_cases(const Selection& selection, const DeviceInfo& info) {
  std::vector<GemmCase> cases;
  for (const DType dtype : chosen_or(selection.dtypes, {DType::f16})) {
    for (const Model& model : gemm_models(selection, info)) {
      for (const std::int64_t m : chosen_or(selection.tokens, default_tokens(selection, info))) {
        for (const Layer& layer : model.layers) cases.push_back({model.name, layer, m, dtype});
      }
    }
    for (const Shape& shape : selection.shapes) {
      if (!shape.n) continue;
      for (const std::int64_t m : selection.tokens_of(shape)) {
        cases.push_back({.layer = {.k = shape.k, .n = *shape.n}, .m = m, .dtype = dtype});
      }
    }
  }
  return cases;
}

}  // namespace nibblebench::benchmarks
