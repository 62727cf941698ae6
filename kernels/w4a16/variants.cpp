#include "nibblebench/common/pipeline/choose.hpp"
#include "nibblebench/w4a16/awq/variant.hpp"
#include "nibblebench/w4a16/cpu/gemm.hpp"
#include "nibblebench/w4a16/cuda/gemm.hpp"
#include "nibblebench/w4a16/family.hpp"
#include "nibblebench/w4a16/marlin/variant.hpp"

namespace nibblebench::w4a16 {
namespace {

std::vector<Config> auto_configs(const DeviceInfo& info, const Problem& problem) {
  std::vector<Config> configs;
  if (problem.m == 0) return configs;
  if (info.kind == DeviceKind::cpu) return simd::schedule_configs();
  const Layout layout{info.kind, problem.dtype, problem.k, problem.n, problem.group, problem.zero_point};
  for (const auto& tiling : ranked_tilings(cuda::task_of(info, layout, problem.m))) configs.push_back(text_of(tiling));
  return configs;
}

Prepared prepare_auto(Device& device, const Problem& problem, const Inputs& inputs, Config config) {
  const DeviceInfo& info = device.info();
  const PackedWeights packed = pack(device, view_of(inputs.weights));
  const bool on_gpu = info.kind == DeviceKind::cuda;
  if (on_gpu && problem.m > 0) {
    config = text_of(choose_tiling(cuda::task_of(info, packed.layout, problem.m), config));
  } else if (!on_gpu) {
    config = cpu::schedule(config, problem.m, problem.n, info.processors).config;
  }
  return {.weights = packed.data,
          .workspace_bytes = workspace_bytes(info, packed.layout, inputs.x),
          .rounds_weights = on_gpu,
          .config = config,
          .launch = [info, layout = packed.layout, config](const Arguments& arguments, Stream stream) {
            gemm(info, layout, arguments, stream, config);
          }};
}

}  // namespace

const std::vector<Variant>& variants() {
  static const std::vector<Variant> table = {
      {.name = "auto", .device = DeviceKind::cpu, .configs = auto_configs, .prepare = prepare_auto},
#if NIBBLEBENCH_HAS_CUDA
      {.name = "auto", .device = DeviceKind::cuda, .configs = auto_configs, .prepare = prepare_auto},
      awq::variant(),
      marlin::variant(),
#endif
  };
  return table;
}

}  // namespace nibblebench::w4a16
