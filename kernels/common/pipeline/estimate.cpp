// Constants are in microseconds. They were fitted to the times of every tiling of some twenty layers, at 1 to 2048
// tokens, on an H200; `--tune` prints such times.
#include "nibblebench/common/pipeline/estimate.hpp"

#include <cmath>
#include <initializer_list>

#include "nibblebench/common/pipeline/schedule.hpp"

namespace nibblebench::pipeline {
namespace {

constexpr double kBytesPerProcessor = 33e3;

// The largest of several bounds, and somewhat more where they are close, as they never overlap perfectly.
double soft_maximum(double sharpness, std::initializer_list<double> bounds) {
  double sum = 0;
  for (const double bound : bounds) sum += std::pow(bound, sharpness);
  return std::pow(sum, 1 / sharpness);
}

double tile_count(const Tiling& t, const Task& task) {
  return tile_order(t, task.m, std::int64_t{task.blocks.channel_blocks} * kBlockChannels).count;
}

// Blocks that an SM holds at once, by the registers of each of its four schedulers.
int resident_blocks(int registers, int threads) { return std::max(1, 512 / registers * 4 / (threads / 32)); }

// One wave in which an SM runs this many blocks side by side.
double gemv_wave_time(const Tiling& t, const Task& task, double blocks) {
  constexpr double kStart = 0.38;
  // For one warp's step.
  constexpr double kLatency = 0.53;
  constexpr double kStripLatency = 0.13;
  constexpr double kTokenLatency = 0.0027;
  constexpr double kStripIssue = 0.027;
  constexpr double kTokenIssue = 0.001;

  const double strips = static_cast<double>(t.channels) / kStripChannels;
  const auto tokens = static_cast<double>(std::min<std::int64_t>(task.m, t.tokens));
  const double waiting = kLatency + kStripLatency * strips + kTokenLatency * tokens;
  const double instructions = task.format.decode_instructions + t.tokens / 2.0;
  const double issuing =
      std::ceil(blocks) * t.k_groups * (strips * kStripIssue * instructions / 28 + kTokenIssue * tokens);
  const double streaming =
      blocks * t.k_groups * strips * task.blocks.block_bytes / kStripsPerBlock / kBytesPerProcessor;
  const double steps = static_cast<double>(task.blocks.steps) / t.k_groups;
  return kStart + (steps + std::ceil(steps)) / 2 * soft_maximum(4, {waiting, issuing, streaming});
}

double gemv_time(const Tiling& t, const Task& task) {
  constexpr double kLaunch = 1.4;
  constexpr double kPartialSum = 0.03;
  constexpr double kSparseWave = 0.71;  // the share of a nearly empty last wave that the one before does not hide

  const double blocks = tile_count(t, task) / task.info.processors;
  const int resident = std::min(32, resident_blocks(gemv_registers(t.channels, t.tokens), threads_of(t)));
  const double full_waves = std::ceil(blocks / resident) - 1;
  const double rest = blocks - full_waves * resident;
  const double exposed = full_waves > 0 ? std::lerp(kSparseWave, 1, rest / resident) : 1;
  return kLaunch + full_waves * gemv_wave_time(t, task, resident) + exposed * gemv_wave_time(t, task, rest) +
         kPartialSum * t.k_groups * t.channels * t.tokens / 128;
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
  constexpr double kLocalSum = 7.4e-05;
  constexpr double kRemoteSum = 0.00018;
  constexpr double kClusterBarrier = 0.54;
  constexpr double kTeam = 0.072;
  constexpr double kHandover = 2.1;
  constexpr double kHandedSum = 0.00016;

  const auto outputs = static_cast<double>(t.channels * std::min<std::int64_t>(task.m, t.tokens));
  if (t.kernel == Kernel::persistent) return 0;
  if (t.kernel == Kernel::balanced) return kHandover + kHandedSum * t.channels * t.tokens;
  return rounds * outputs * t.k_groups * (t.split > 1 ? kRemoteSum : kLocalSum) +
         waves * ((t.split > 1 ? kClusterBarrier : 0) + kTeam * t.k_groups);
}

double wgmma_time(const Tiling& t, const Task& task) {
  constexpr double kLaunch = 2.5;
  // For one block of weights, by token or by decode instruction.
  constexpr double kMultiply = 0.0023;
  constexpr double kMultiplyBesideDecode = 0.0013;
  constexpr double kDecode = 0.0047;
  // For one warpgroup's step, when nothing else overlaps it.
  constexpr double kStepLatency = 0.12;
  constexpr double kTokenLatency = 0.00034;
  constexpr double kDecodeLatency = 0.0023;
  constexpr double kRefill = 0.74;
  constexpr double kLoaderStep = 0.098;

  const double load = tile_count(t, task) * t.split / usable_processors(t, task.info);
  const double rounds = t.kernel == Kernel::balanced ? load : std::ceil(load);
  const double waves = t.kernel == Kernel::wgmma ? std::ceil(rounds / wgmma_resident_blocks(t, task)) : rounds;
  const int steps = ceil_div(task.blocks.steps, t.split);
  const double decode = task.format.decode_instructions;

  const double block = std::max(kMultiply * t.tokens, kMultiplyBesideDecode * t.tokens + kDecode * decode);
  const double issuing = rounds * steps * block * t.channels / kBlockChannels;
  const double waiting = waves * ceil_div(steps, t.k_groups) * wgmma_group_blocks(t) *
                         (kStepLatency + kTokenLatency * t.tokens + kDecodeLatency * decode);
  const double loading = waves * steps * std::max(kRefill / (t.stages - t.k_groups), kLoaderStep);
  const double busy = soft_maximum(2.1, {issuing, waiting, loading});
  const double streaming = static_cast<double>(task.blocks.bytes()) / (kBytesPerProcessor * task.info.processors);
  // The copy engine takes a line of 128 bytes every other cycle, and a ragged row of a box lies in two.
  constexpr double kLine = 0.00115;
  const double x_lines = static_cast<double>(std::min<std::int64_t>(task.m, t.tokens)) * (task.ragged_rows ? 4 : 2);
  const double copying =
      rounds * steps * kLine * (x_lines + task.blocks.block_bytes / 128.0 * t.channels / kBlockChannels);
  return kLaunch + soft_maximum(4.2, {std::max(busy, copying), streaming}) + wgmma_output_time(t, task, rounds, waves);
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
