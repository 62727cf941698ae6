#include "nibblebench/dense/dense.hpp"

#include <utility>

#include "nibblebench/common/cpu/panel_gemm.hpp"
#include "nibblebench/dense/arguments.hpp"
#include "nibblebench/dense/cpu/gemm.hpp"
#include "nibblebench/dense/cuda/cublas_gemm.hpp"
#include "nibblebench/dense/family.hpp"

namespace nibblebench::dense {
namespace {

Prepared prepare_on_cpu(Device& device, ConstView w, std::int64_t m, std::string_view config) {
  const int threads = device.stream().threads;
  return {.weights = cpu::pack(w, threads),
          .workspace_bytes = simd::panel_workspace_bytes(m, w.cols),
          .config = std::string(cpu::schedule(config, m, w.rows, threads).config),
          .launch = [config = std::string(config)](const Arguments& arguments, Stream stream) {
            const auto& [x, weights, y, workspace] = arguments;
            require_workspace(workspace, simd::panel_workspace_bytes(x.rows, x.cols), 16);
            cpu::gemm({x, {}, y, workspace.data}, weights, cpu::schedule(config, y.rows, y.cols, stream.threads),
                      stream);
          }};
}

Prepared prepare_unchecked(Device& device, const Tensor& w, std::int64_t m, std::string_view config) {
#if NIBBLEBENCH_HAS_CUDA
  if (device.info().kind == DeviceKind::cuda) return cuda::prepare_cublas(device, w, m, config);
#endif
  return prepare_on_cpu(device, w, m, config);
}

}  // namespace

Prepared prepare(Device& device, const Tensor& w, std::int64_t m, std::string_view config) {
  const Problem problem{m, w.cols, w.rows, w.dtype};
  validate(problem);
  require_shape("w", w, problem.dtype, problem.n, problem.k);
  Prepared prepared = prepare_unchecked(device, w, m, config);
  prepared.launch = [problem, packed = ConstView(prepared.weights), launch = std::move(prepared.launch)](
                        const Arguments& arguments, Stream stream) {
    require_shape("x", arguments.x, problem.dtype, arguments.x.rows, problem.k);
    require_shape("the prepared w", arguments.weights, problem.dtype, packed.rows, packed.cols);
    require_shape("y", arguments.y, problem.dtype, arguments.x.rows, problem.n);
    if (!arguments.y.empty()) launch(arguments, stream);
  };
  return prepared;
}

}  // namespace nibblebench::dense
