#include "nibblebench/device/cuda/nvml.hpp"

#include <dlfcn.h>

#include <array>
#include <cstdint>

#include "nibblebench/device/cuda/status.hpp"

namespace nibblebench {
namespace {

// From NVML's interface, as not every toolkit has its header.
constexpr int kSuccess = 0;
constexpr int kSmClock = 1;
constexpr std::uint64_t kPowerCap = 0x4;
constexpr std::uint64_t kHardwareSlowdown = 0x8;
constexpr std::uint64_t kThermalSlowdown = 0x20 | 0x40;
constexpr std::uint64_t kPowerBrake = 0x80;
constexpr unsigned kTextBytes = 80;

struct ProcessInfo {
  unsigned id;
  std::uint64_t memory_bytes;
  unsigned gpu_instance;
  unsigned compute_instance;
};

}  // namespace

template <class... Arguments>
bool Nvml::call(const char* function, Arguments... arguments) const {
  void* symbol = library_ == nullptr ? nullptr : dlsym(library_, function);
  return symbol != nullptr && reinterpret_cast<int (*)(Arguments...)>(symbol)(arguments...) == kSuccess;
}

Nvml::Nvml(int cuda_ordinal) : library_(dlopen("libnvidia-ml.so.1", RTLD_NOW)), initialized_(call("nvmlInit_v2")) {
  // CUDA and NVML number the GPUs differently.
  std::array<char, kTextBytes> bus_id{};
  check_cuda(cudaDeviceGetPCIBusId(bus_id.data(), kTextBytes, cuda_ordinal), "reading the GPU's bus address");
  if (!call("nvmlDeviceGetHandleByPciBusId_v2", bus_id.data(), &gpu_)) gpu_ = nullptr;
}

Nvml::~Nvml() {
  if (initialized_) call("nvmlShutdown");
  if (library_ != nullptr) dlclose(library_);
}

Telemetry Nvml::telemetry() const {
  unsigned clock_mhz = 0;
  std::uint64_t reasons = 0;
  if (gpu_ == nullptr || !call("nvmlDeviceGetClockInfo", gpu_, kSmClock, &clock_mhz)) return {};
  if (!call("nvmlDeviceGetCurrentClocksEventReasons", gpu_, &reasons)) {
    call("nvmlDeviceGetCurrentClocksThrottleReasons", gpu_, &reasons);  // its name in older drivers
  }
  return {static_cast<int>(clock_mhz),
          (reasons & (kPowerCap | kHardwareSlowdown | kThermalSlowdown | kPowerBrake)) != 0};
}

// Counted and not compared by number, as in a container the driver's process numbers are not ours.
std::optional<int> Nvml::other_processes() const {
  std::array<ProcessInfo, 256> processes{};
  auto count = static_cast<unsigned>(processes.size());
  const bool listed =
      gpu_ != nullptr && call("nvmlDeviceGetComputeRunningProcesses_v3", gpu_, &count, processes.data());
  if (!listed || count == 0) return std::nullopt;  // a list without this process hides the others too
  return static_cast<int>(count) - 1;
}

std::string Nvml::driver_version() const {
  std::array<char, kTextBytes> version{};
  return call("nvmlSystemGetDriverVersion", version.data(), kTextBytes) ? version.data() : "unknown";
}

}  // namespace nibblebench
