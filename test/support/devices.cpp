#include "support/devices.hpp"

#include <memory>

#include "nibblebench/core/errors.hpp"

namespace nibblebench::test {
namespace {

Device& open_or_skip(std::unique_ptr<Device>& device, bool portable) {
  try {
    if (!device) device = open_cuda(0, portable);
  } catch (const DeviceError& error) {
    SKIP("needs a GPU: " << error.what());
  }
  return *device;
}

}  // namespace

Device& cpu() {
  static const std::unique_ptr<Device> device = open_cpu();
  return *device;
}

Device& gpu() {
  static std::unique_ptr<Device> device;
  return open_or_skip(device, false);
}

Device& portable_gpu() {
  static std::unique_ptr<Device> device;
  return open_or_skip(device, true);
}

}  // namespace nibblebench::test
