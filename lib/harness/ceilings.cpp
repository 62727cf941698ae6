#include "nibblebench/harness/ceilings.hpp"

#include <algorithm>
#include <vector>

#include "nibblebench/harness/probes.hpp"
#include "nibblebench/harness/timer.hpp"

namespace nibblebench {
namespace {

bool is_cpu(const Device& device) { return device.info().kind == DeviceKind::cpu; }

std::int64_t probe_bytes(const Device& device) {
  constexpr std::int64_t kMiB = 1 << 20;
  const DeviceInfo& info = device.info();
  // On a GPU, long enough to hide the cost of a launch.
  const std::int64_t wanted = is_cpu(device) ? std::max(info.cache_bytes, 32 * kMiB) : 512 * kMiB;
  return round_up(std::min(wanted, info.memory_bytes / 32), kMiB);
}

std::vector<Workload> stream_probes(Device& device) {
  const Tensor source = device.allocate(DType::u8, 1, probe_bytes(device));
  device.fill_bytes(source, 1);
#if NIBBLEBENCH_HAS_CUDA
  if (!is_cpu(device)) return {cuda_read_probe(source)};
#endif
  return cpu_stream_probes(source);
}

double bytes_written(const Workload& workload) {
  double bytes = 0;
  for (const auto& [name, role, tensor] : workload.operands) {
    if (role == Role::output || role == Role::in_out)
      bytes += static_cast<double>(tensor.size() * size_of(tensor.dtype));
  }
  return bytes;
}

double bytes_read(const Workload& workload) { return workload.work.bytes - bytes_written(workload); }

/// Disturbances only ever slow a batch down, so a ceiling comes from the fastest.
double fastest_seconds(Device& device, const Workload& workload, Cache cache) {
  const Method method{.cache = cache};
  Rotation rotation(device, workload, rotation_size(device.info(), workload, method).copies);
  workload.launch(rotation[0], device.stream());
  Timer timer(rotation, method);
  const std::vector<Batch> batches = timer.run(timer.launches_for(is_cpu(device) ? 30e-3 : 6e-3));
  return std::ranges::min(batches, {}, &Batch::seconds).seconds / static_cast<double>(timer.batch_launches());
}

double flops_rate(Device& device, const Workload& workload) {
  return workload.work.flops / fastest_seconds(device, workload, Cache::hot);
}

/// The most that a device's 8-bit products can gain over its 16-bit ones. A CPU's fp8 ones are f32 too. GeForce cards
/// halve their 16-bit rate when sums are f32.
double eight_bit_gain(const DeviceInfo& info) {
  if (info.kind == DeviceKind::cpu) return 1;
  return info.compute_capability == 80 || info.compute_capability == 90 ? 2 : 4;
}

}  // namespace

double Ceilings::least_seconds(const Workload& workload) const {
  const Work& work = workload.work;
  const auto gemm = flops_per_second.find(work.operand_type);
  return std::max({work.bytes / bytes_per_second, bytes_read(workload) / read_bytes_per_second,
                   write_bytes_per_second ? bytes_written(workload) / *write_bytes_per_second : 0,
                   gemm == flops_per_second.end() ? 0 : work.flops * workload.multiplied_share / gemm->second});
}

void warm_up(Device& device) {
  const Workload probe = is_cpu(device) ? cpu_multiply_add_probe(device.info()) : stream_probes(device).front();
  measure(device, probe, {.cache = Cache::hot}, is_cpu(device) ? 30 : 250);
}

Ceilings measure_ceilings(Device& device, std::span<const GemmProbe> gemms) {
  Ceilings ceilings;
  for (const Workload& probe : stream_probes(device)) {
    const double seconds = fastest_seconds(device, probe, Cache::cold);
    ceilings.bytes_per_second = std::max(ceilings.bytes_per_second, probe.work.bytes / seconds);
    ceilings.read_bytes_per_second = std::max(ceilings.read_bytes_per_second, bytes_read(probe) / seconds);
  }
  if (is_cpu(device)) {
    const double peak = flops_rate(device, cpu_multiply_add_probe(device.info()));
    for (const DType dtype : {DType::f32, DType::f16, DType::bf16}) ceilings.flops_per_second[dtype] = peak;
    const auto rate = [&](Multiplier bytes) {
      return flops_rate(device, cpu_multiply_add_probe(device.info(), bytes));
    };
    ceilings.flops_per_second[DType::i8] = std::max({peak, rate(Multiplier::byte_quads), rate(Multiplier::byte_pairs)});
  }
  for (const GemmProbe& make_gemm : gemms) {
    const Workload gemm = make_gemm(device);
    double& best = ceilings.flops_per_second[gemm.work.operand_type];
    best = std::max(best, flops_rate(device, gemm));
  }
  if (auto& rates = ceilings.flops_per_second; rates.contains(DType::f16) && rates.contains(DType::bf16)) {
    const double rate = eight_bit_gain(device.info()) * std::max(rates[DType::f16], rates[DType::bf16]);
    rates.insert({{DType::i8, rate}, {DType::e4m3, rate}});
  }
  return ceilings;
}

bool mostly_writes(const Workload& workload) {
  return workload.work.bytes > 0 && bytes_written(workload) > bytes_read(workload);
}

double measure_write_ceiling(Device& device) {
  double best = 0;
  for (const Workload& probe : cpu_write_probes(probe_bytes(device))) {
    best = std::max(best, probe.work.bytes / fastest_seconds(device, probe, Cache::cold));
  }
  return best;
}

}  // namespace nibblebench
