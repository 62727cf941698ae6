#include "nibblebench/device/device.hpp"

#include <chrono>
#include <thread>

#include "nibblebench/core/errors.hpp"

namespace nibblebench {

void Device::rest(double seconds) {
  synchronize();
  std::this_thread::sleep_for(std::chrono::duration<double>(seconds));
}

Tensor Device::upload(ConstView from) {
  Tensor to = allocate(from.dtype, from.rows, from.cols);
  copy(to, from);
  return to;
}

Tensor Device::download(ConstView from) {
  Tensor to = host_tensor(from.dtype, from.rows, from.cols);
  copy(to, from);
  return to;
}

Tensor Device::random(DType dtype, std::int64_t rows, std::int64_t cols, std::uint64_t seed, Normal normal) {
  Tensor tensor = allocate(dtype, rows, cols);
  fill_random(tensor, seed, normal);
  return tensor;
}

#if !NIBBLEBENCH_HAS_CUDA
std::unique_ptr<Device> open_cuda(int /*ordinal*/, bool /*portable*/) {
  throw DeviceError("this build has no CUDA support");
}
#endif

}  // namespace nibblebench
