#include <utility>

#include "nibblebench/benchmarks/families.hpp"
#include "nibblebench/benchmarks/gemm.hpp"

namespace nibblebench::benchmarks {

Family w4a16_family(std::vector<w4a16::Variant> variants) {
  const auto grid = [variants = std::move(variants)](const Selection& selection, const DeviceInfo& info) {
    std::vector<Row> rows;
    for (const std::int64_t group : chosen_or(selection.groups, {128})) {
      validate(w4a16::Problem{.k = 1, .n = 1, .group = group});  // a group that no shape could have is a usage error
      for (const GemmCase& gemm : gemm_cases(selection, info)) {
        const w4a16::Problem problem{
            .m = gemm.m, .k = gemm.layer.k, .n = gemm.layer.n, .dtype = gemm.dtype, .group = group};
        add_rows(rows, gemm.row("w4a16", params(problem)), variants, info, problem,
                 [problem](Device& device) { return make_inputs(device, problem); });
      }
    }
    return rows;
  };
  return {.axes = kGemmAxes, .rows = grid};  // the dense family's summary has these rows too
}

}  // namespace nibblebench::benchmarks
