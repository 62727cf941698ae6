#pragma once

#include <optional>
#include <string>

#include "nibblebench/device/device.hpp"

namespace nibblebench {

/// What NVIDIA's management library knows about one GPU. The library comes with the driver, so it is loaded at run
/// time; without it every answer is "unknown".
class Nvml {
 public:
  explicit Nvml(int cuda_ordinal);
  Nvml(const Nvml&) = delete;
  Nvml& operator=(const Nvml&) = delete;
  ~Nvml();

  [[nodiscard]] Telemetry telemetry() const;
  [[nodiscard]] std::optional<int> other_processes() const;
  [[nodiscard]] std::string driver_version() const;

 private:
  template <class... Arguments>
  bool call(const char* function, Arguments... arguments) const;

  void* library_;
  bool initialized_;
  void* gpu_ = nullptr;
};

}  // namespace nibblebench
