// One W4A16 layer as an inference engine runs it: packed once, then called on the engine's own stream.
#include <cmath>
#include <exception>
#include <iostream>
#include <memory>
#include <string>

#include "nibblebench/core/errors.hpp"
#include "nibblebench/tuning/store.hpp"
#include "nibblebench/w4a16/family.hpp"

#if NIBBLEBENCH_HAS_CUDA
#include <cuda_runtime_api.h>
#endif

namespace nb = nibblebench;

namespace {

std::unique_ptr<nb::Device> open_device() {
  try {
    return nb::open_cuda();
  } catch (const nb::DeviceError&) {
    return nb::open_cpu();
  }
}

/// Runs `enqueue` on a stream that the library did not make, and waits for it.
template <class Enqueue>
void on_own_stream(const nb::DeviceInfo& info, Enqueue enqueue) {
  if (info.kind == nb::DeviceKind::cpu) return enqueue(nb::Stream{.threads = info.processors});
#if NIBBLEBENCH_HAS_CUDA
  cudaStream_t stream = nullptr;
  if (cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking) != cudaSuccess) throw nb::DeviceError("no stream");
  enqueue(nb::Stream{.handle = stream});
  const cudaError_t status = cudaStreamSynchronize(stream);
  cudaStreamDestroy(stream);
  if (status != cudaSuccess) throw nb::DeviceError(cudaGetErrorString(status));
#endif
}

bool run_layer(nb::Device& device) {
  const nb::w4a16::Problem problem{.m = 1, .k = 4096, .n = 4096, .dtype = nb::DType::f16, .group = 128};
  const nb::DeviceInfo& info = device.info();

  // At load time. A real engine has its weights from a checkpoint.
  const nb::Tensor w = device.random(problem.dtype, problem.n, problem.k, /*seed=*/1, {0, 0.02F});
  const nb::Int4Weights weights = nb::w4a16::quantize(device, w, problem.dtype, problem.group);
  const nb::w4a16::PackedWeights packed = nb::w4a16::pack(device, view_of(weights));
  const nb::tuning::Store choices(info, nb::tuning::default_file());
  const std::string config = choices.find({"w4a16", "auto", params(problem)}).value_or("");

  // The kernel takes views, so any memory on the device would do.
  const nb::Tensor x = device.random(problem.dtype, problem.m, problem.k, /*seed=*/2);
  const nb::Tensor y = device.allocate(problem.dtype, problem.m, problem.n);
  const auto workspace_bytes = static_cast<std::int64_t>(nb::w4a16::workspace_bytes(info, packed.layout, x));
  const nb::Tensor workspace = device.allocate(nb::DType::u8, 1, workspace_bytes);
  device.synchronize();  // All that was ordered on the device's stream, not on ours.

  // For every token.
  on_own_stream(info, [&](nb::Stream stream) {
    nb::w4a16::gemm(info, packed.layout, {.x = x, .weights = packed.data, .y = y, .workspace = workspace}, stream,
                    config);
  });

  const nb::Tensor host_x = device.download(x);
  const nb::Tensor host_w = device.download(nb::w4a16::dequantize(device, view_of(weights), nb::DType::f32, 0, 1));
  float expected = 0;
  for (std::int64_t k = 0; k < problem.k; ++k) expected += load(host_x, 0, k) * load(host_w, 0, k);
  const float got = load(device.download(y), 0, 0);
  std::cout << "y[0] = " << got << " (expected " << expected << ") on " << info.name << ", with "
            << (config.empty() ? "the default config" : "the tuned config " + config) << '\n';
  return std::abs(got - expected) < 0.01F;
}

}  // namespace

int main() try { return run_layer(*open_device()) ? 0 : 1; } catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
