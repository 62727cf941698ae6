#include <algorithm>
#include <utility>

#include "nibblebench/benchmarks/families.hpp"
#include "nibblebench/benchmarks/gemm.hpp"

namespace nibblebench::benchmarks {

namespace {

/// Beside a quantized checkpoint the baseline has the same weights, dequantized.
Tensor given_weights(Device& device, const GemmCase& gemm) {
  if (!gemm.layer.real || !gemm.layer.real->quantized()) return gemm.unquantized_weights();
  const DType scale_type = gemm.dtype == DType::f32 ? gemm.layer.real->stored().dtype : gemm.dtype;
  const Int4Weights stored = w4a16::upload(device, view_of(gemm.layer.real->weights(scale_type).quantized));
  return w4a16::dequantize(device, view_of(stored), gemm.dtype, 0, stored.n());
}

/// A checkpoint's layers that differ only in their bias or groups are one dense layer.
Selection with_one_layer_per_shape(Selection selection) {
  for (Model& model : selection.models) {
    std::vector<Layer> merged;
    for (const Layer& layer : model.layers) {
      const auto same = std::ranges::find_if(merged, [&](const Layer& other) {
        return other.k == layer.k && other.n == layer.n && selection.dtypes_of(other) == selection.dtypes_of(layer);
      });
      if (same == merged.end()) {
        merged.push_back(layer);
      } else {
        same->count += layer.count;
      }
    }
    model.layers = merged;
  }
  return selection;
}

}  // namespace

Family dense_family(std::vector<dense::Variant> variants) {
  const auto grid = [variants = std::move(variants)](const Selection& selection, const DeviceInfo& info) {
    std::vector<Row> rows;
    for (const GemmCase& gemm : gemm_cases(with_one_layer_per_shape(selection), info)) {
      const dense::Problem problem{.m = gemm.m, .k = gemm.layer.k, .n = gemm.layer.n, .dtype = gemm.dtype};
      add_rows(rows, gemm.row("dense", params(problem)), variants, info, problem, [problem, gemm](Device& device) {
        return make_inputs(device, problem, {gemm.x, given_weights(device, gemm)});
      });
    }
    return rows;
  };
  return {.axes = kGemmAxes, .rows = grid, .summary = gemm_summary};
}

}  // namespace nibblebench::benchmarks
