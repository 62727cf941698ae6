#include <cstdint>

#include "nibblebench/device/cuda/status.hpp"
#include "nibblebench/harness/probes.hpp"

namespace nibblebench {
namespace {

constexpr int kThreads = 256;
constexpr int kLoadsInFlight = 8;
constexpr std::int64_t kBlockBytes = std::int64_t{kThreads} * kLoadsInFlight * sizeof(uint4);

__global__ void read_all(const uint4* source, std::uint32_t* sink) {
  const uint4* own = source + std::int64_t{blockIdx.x} * kThreads * kLoadsInFlight + threadIdx.x;
  std::uint32_t mixed = 0;
#pragma unroll
  for (int i = 0; i < kLoadsInFlight; ++i) {
    const uint4 words = __ldg(own + std::int64_t{i} * kThreads);
    mixed ^= words.x ^ words.y ^ words.z ^ words.w;
  }
  // A store that hardly ever happens, but without which the compiler would drop the loads.
  if (mixed == 0x5eed5eedU) *sink = mixed;
}

}  // namespace

Workload cuda_read_probe(const Tensor& source) {
  const auto launch = [](Views views, Stream stream) {
    const auto blocks = static_cast<unsigned>(views[0].cols / kBlockBytes);
    read_all<<<blocks, kThreads, 0, native(stream)>>>(views[0].row<uint4>(), views[1].row<std::uint32_t>());
    check_cuda(cudaGetLastError(), "launching the read probe");
  };
  return {.operands = {{"source", Role::input, source}, {"sink", Role::scratch, shape_only(DType::i32, 1, 1)}},
          .launch = launch,
          .work = {.bytes = static_cast<double>(source.bytes())}};
}

}  // namespace nibblebench
