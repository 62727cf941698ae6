// Constants are in microseconds. They were fitted to the times of every tiling of some twenty layers, at 1 to 2048
// tokens, on an H100 and an H200; `--tune` prints such times.
#include "nibblebench/common/pipeline/estimate.hpp"

#include <cmath>
#include <initializer_list>

#include "nibblebench/common/pipeline/schedule.hpp"

namespace nibblebench::pipeline {
namespace {

// The largest of several bounds, and somewhat more where they are close, as they never overlap perfectly.
double soft_maximum(double sharpness, std::initializer_list<double> bounds) {
  double sum = 0;
  for (const double bound : bounds) sum += std::pow(bound, sharpness);
  return std::pow(sum, 1 / sharpness);
}

double tile_count(const Tiling& t, const Task& task) {
  return tile_order(t, task.m, std::int64_t{task.blocks.channel_blocks} * kBlockChannels).count;
}

double streaming_time(const Task& task) {
  constexpr double kBytesPerProcessor = 33e3;
  return static_cast<double>(task.blocks.bytes()) / (kBytesPerProcessor * task.info.processors);
}

// Blocks that an SM holds at once, by the registers of each of its four schedulers.
int resident_blocks(int registers, int threads) { return std::max(1, 512 / registers * 4 / (threads / 32)); }

double gemv_time(const Tiling& t, const Task& task) {
  constexpr double kLaunch = 2;
  constexpr double kStripStep = 0.011;
  constexpr double kTokenStep = 0;
  constexpr double kWarpStart = 0.025;
  constexpr double kStepLatency = 0.41;
  constexpr double kStripLatency = 0.13;
  constexpr double kLastWave = 0.5;
  constexpr double kImbalance = 2.3;

  const double blocks = tile_count(t, task) / task.info.processors;
  const double strips = static_cast<double>(t.channels) / kStripChannels;
  const double step = strips * kStripStep * (task.format.decode_instructions + t.tokens / 4.0) / 28 +
                      kTokenStep * static_cast<double>(std::min<std::int64_t>(task.m, t.tokens));
  const double busiest = std::lerp(std::max(blocks, 1.0), std::ceil(blocks), kImbalance);
  const double issuing = busiest * (task.blocks.steps * step + kWarpStart * t.k_groups);

  const int resident = resident_blocks(gemv_registers(t.channels, t.tokens), threads_of(t));
  const double waves = blocks <= resident ? 1 : blocks / resident + kLastWave;
  const double waiting =
      waves * ceil_div(task.blocks.steps, t.k_groups) * (kStepLatency + kStripLatency * strips * t.tokens / 8);
  return kLaunch + soft_maximum(1.9, {issuing, waiting, streaming_time(task)});
}

// Clusters of more than two leave some SMs of each group idle.
double usable_processors(const Tiling& t, const DeviceInfo& info) {
  if (t.split <= 2) return info.processors;
  return std::floor(info.processors * (t.split <= 4 ? 0.85 : 0.73));
}

int wgmma_resident_blocks(const Tiling& t, const Task& task) {
  if (is_persistent(t.kernel) || wgmma_group_blocks(t) == 2) return 1;
  const int registers = 64 + std::max(8, t.tokens / 2);
  const auto by_memory =
      static_cast<int>((task.info.shared_memory_bytes + 1024) / (shared_bytes_of(t, task.blocks) + 1024));
  return std::min(resident_blocks(registers, threads_of(t)), by_memory);
}

// What follows the last multiply of `rounds` tiles, which ran in `waves`.
double wgmma_output_time(const Tiling& t, const Task& task, double rounds, double waves) {
  constexpr double kLocalSum = 7.6e-05;
  constexpr double kRemoteSum = 0.00019;
  constexpr double kClusterBarrier = 0.45;
  constexpr double kTeam = 0.05;
  constexpr double kStagedOutput = 0;
  constexpr double kHandover = 2.1;
  constexpr double kHandedSum = 0.00014;

  const auto outputs = static_cast<double>(t.channels * std::min<std::int64_t>(task.m, t.tokens));
  if (t.kernel == Kernel::persistent) return outputs * kStagedOutput;
  if (t.kernel == Kernel::balanced) return outputs * kStagedOutput + kHandover + kHandedSum * t.channels * t.tokens;
  return rounds * outputs * t.k_groups * (t.split > 1 ? kRemoteSum : kLocalSum) +
         waves * ((t.split > 1 ? kClusterBarrier : 0) + kTeam * t.k_groups);
}

double wgmma_time(const Tiling& t, const Task& task) {
  constexpr double kLaunch = 2.6;
  // For one block of weights, by token or by decode instruction.
  constexpr double kMultiply = 0.0024;
  constexpr double kMultiplyBesideDecode = 0.0012;
  constexpr double kDecode = 0.0048;
  constexpr double kLoadToken = 7.3e-05;
  // For one warpgroup's step, when nothing else overlaps it.
  constexpr double kStepLatency = 0.21;
  constexpr double kTokenLatency = 0.00032;
  constexpr double kDecodeLatency = 0;
  constexpr double kRefill = 0.85;
  constexpr double kLoaderStep = 0.1;

  const double load = tile_count(t, task) * t.split / usable_processors(t, task.info);
  const double rounds = t.kernel == Kernel::balanced ? load : std::ceil(load);
  const double waves = t.kernel == Kernel::wgmma ? std::ceil(rounds / wgmma_resident_blocks(t, task)) : rounds;
  const int steps = ceil_div(task.blocks.steps, t.split);
  const double decode = task.format.decode_instructions;

  const double block = std::max(kMultiply * t.tokens, kMultiplyBesideDecode * t.tokens + kDecode * decode);
  const double issuing = rounds * steps * (block * t.channels / kBlockChannels + kLoadToken * t.tokens);
  const double waiting = waves * ceil_div(steps, t.k_groups) * wgmma_group_blocks(t) *
                         (kStepLatency + kTokenLatency * t.tokens + kDecodeLatency * decode);
  const double loading = waves * steps * std::max(kRefill / (t.stages - t.k_groups), kLoaderStep);
  const double busy = soft_maximum(2.6, {issuing, waiting, loading});
  return kLaunch + soft_maximum(4.5, {busy, streaming_time(task)}) + wgmma_output_time(t, task, rounds, waves);
}

// Not fitted: the busiest SM's instructions, with a fixed cost for each step's barrier and loads.
double mma_time(const Tiling& t, const Task& task) {
  const double rounds = std::ceil(tile_count(t, task) / task.info.processors);
  const double block = 0.005 * (t.tokens + task.format.decode_instructions);
  return rounds * task.blocks.steps * (block * t.channels / kBlockChannels + 0.2);
}

}  // namespace

double estimate_microseconds(const Tiling& tiling, const Task& task) {
  if (is_wgmma(tiling.kernel)) return wgmma_time(tiling, task);
  return tiling.kernel == Kernel::gemv ? gemv_time(tiling, task) : mma_time(tiling, task);
}

}  // namespace nibblebench::pipeline
