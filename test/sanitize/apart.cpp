#include "sanitize/apart.hpp"

#include <fmt/format.h>

#include <map>
#include <utility>

#include "nibblebench/gemm/heuristics/tiling.hpp"

#if NIBBLEBENCH_HAS_CUDA
#include "nibblebench/device/cuda/status.hpp"
#endif

namespace nibblebench::test {
namespace {

#if NIBBLEBENCH_HAS_CUDA
class SmallGpu final : public Device {
 public:
  explicit SmallGpu(Device& whole) : whole_(&whole), info_(whole.info()) { info_.processors = kSmallGpuProcessors; }

  // compute-sanitizer puts its padding after these, and not after a pool's.
  Tensor allocate(DType dtype, std::int64_t rows, std::int64_t cols) override {
    void* data = nullptr;
    const std::size_t bytes = checked_bytes(dtype, rows, cols);
    if (bytes > 0) check_cuda(cudaMalloc(&data, bytes), "allocating GPU memory");
    const auto free = [whole = whole_](void* memory) {
      cudaStreamSynchronize(native(whole->stream()));
      cudaFree(memory);
    };
    return {{data, dtype, rows, cols}, std::shared_ptr<void>(data, free)};
  }

  [[nodiscard]] const DeviceInfo& info() const override { return info_; }
  [[nodiscard]] Stream stream() const override { return whole_->stream(); }
  void copy(View to, ConstView from) override { whole_->copy(to, from); }
  void fill_bytes(View view, std::uint8_t value) override { whole_->fill_bytes(view, value); }
  void fill_random(View view, std::uint64_t seed, Normal normal) override { whole_->fill_random(view, seed, normal); }
  std::uint64_t digest(ConstView view) override { return whole_->digest(view); }
  void synchronize() override { whole_->synchronize(); }
  Step record(const Step& step) override { return whole_->record(step); }
  std::vector<double> time(std::span<const Step> steps) override { return whole_->time(steps); }

 private:
  Device* whole_;
  DeviceInfo info_;
};
#endif

// Stream-K polls flags that are right whatever they first hold. cuBLASLt stores results there through tensor maps,
// which initcheck does not follow.
bool needs_written_workspace(const Workload& workload) {
  return workload.label.find("balanced") != std::string::npos || workload.label.find("cublaslt") != std::string::npos;
}

Tensor workspace_for(Device& device, const Workload& workload, ConstView shape) {
  if (needs_written_workspace(workload)) return placed(device, shape, {});
  return device.allocate(shape.dtype, shape.rows, shape.cols);
}

std::string kernel_of(const gemm::Tiling& tiling) {
  if (tiling.kernel == gemm::Kernel::gemv) return fmt::format("gemv, {}x{}", tiling.channels, tiling.tokens);
  if (!is_rs(tiling.kernel)) return fmt::format("mma, {} tokens", tiling.tokens);
  return fmt::format("wgmma, {} tokens{}", tiling.tokens, warpgroup_tiles(tiling) == 2 ? ", two tiles" : "");
}

std::string path_of(const gemm::Tiling& tiling) {
  const std::string text = text_of(tiling);
  return text.substr(0, text.find('-')) + (tiling.k_slices > 1 ? ", k-slices" : "") +
         (tiling.split > 1 ? ", split" : "") + (text.ends_with("direct") ? ", direct" : "");
}

}  // namespace

Device& small(Device& device) {
#if NIBBLEBENCH_HAS_CUDA
  static std::map<Device*, SmallGpu> gpus;
  if (device.info().kind == DeviceKind::cuda) return gpus.try_emplace(&device, device).first->second;
#endif
  return device;
}

void check_apart(Device& device, const Contender& contender, const Config& config, Placement placement) {
  INFO(contender.name << " " << config << ", offset " << placement.offset << ", gap " << placement.gap);
  const Workload workload = contender.make(config);
  std::vector<Tensor> tensors;
  Placement of_next_output = placement;
  for (const auto& [name, role, tensor] : workload.operands) {
    if (role == Role::scratch) {
      tensors.push_back(workspace_for(device, workload, tensor));
    } else if (role == Role::output) {
      tensors.push_back(placed(device, tensor, std::exchange(of_next_output, {})));
    } else if (role == Role::in_out || tensors.empty()) {
      tensors.push_back(placed(device, tensor, placement));
    } else {
      tensors.push_back(tensor);
    }
  }
  const std::vector<View> views(tensors.begin(), tensors.end());
  workload.launch(views, device.stream());
  const Check check = workload.check(views);
  INFO(check.worst);
  CHECK(check.passed());
}

std::vector<Config> Coverage::pick(const std::vector<Config>& configs, const std::string& instance,
                                   const std::string& occasion) {
  std::vector<Config> picked;
  for (const Config& config : configs) {
    const std::string prefix = config.starts_with("fp8-") ? "fp8-" : "";
    std::optional<gemm::Tiling> tiling = gemm::parse_tiling(config.substr(prefix.size()));
    if (!tiling || tiling == gemm::kPairTiling) {
      if (reached_.insert(instance + config + occasion).second) picked.push_back(config);
      continue;
    }
    const bool new_kernel = reached_.insert(instance + prefix + kernel_of(*tiling)).second;
    const bool new_path = reached_.insert(path_of(*tiling)).second;
    if (is_rs(tiling->kernel)) tiling->stages = 2 * tiling->k_slices;
    if (new_kernel || new_path) picked.push_back(prefix + text_of(*tiling));
  }
  return picked;
}

}  // namespace nibblebench::test
