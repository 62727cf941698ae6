// Constants are in microseconds, or have no unit. They were fitted to the times of the tilings of some thirty layers in
// eight formats, at 1 to 2048 tokens, on an H100 and an H200; `--tune` prints such times.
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

double memory_time(double bytes, const DeviceInfo& info) {
  const double unknown = 25e9 * info.processors;
  return bytes * 1e6 / (info.memory_bytes_per_second > 0 ? info.memory_bytes_per_second : unknown);
}

double tile_count(const Tiling& t, const Task& task) {
  return tile_order(t, task.m, std::int64_t{task.blocks.channel_blocks} * kBlockChannels).count;
}

double present_tokens(const Tiling& t, const Task& task) {
  return static_cast<double>(std::min<std::int64_t>(task.m, t.tokens));
}

// Blocks that an SM holds at once, by the registers of each of its four schedulers.
int resident_blocks(int registers, int threads) { return std::max(1, 512 / registers * 4 / (threads / 32)); }

// One wave in which an SM runs this many blocks side by side.
double gemv_wave_time(const Tiling& t, const Task& task, double blocks) {
  constexpr double kStart = 1.05;
  // For one warp's step.
  constexpr double kLatency = 0.504;
  constexpr double kStripLatency = 0.203;
  constexpr double kTokenLatency = 0.00976;
  constexpr double kStripIssue = 0.028;
  constexpr double kTokenIssue = 0.000785;
  constexpr double kSharpness = 2.49;

  const double strips = static_cast<double>(t.channels) / kStripChannels;
  const double tokens = present_tokens(t, task);
  const double waiting = kLatency + kStripLatency * strips + kTokenLatency * tokens;
  const double instructions = task.format.decode_instructions + t.tokens / 2.0;
  const double issuing =
      std::ceil(blocks) * t.k_groups * (strips * kStripIssue * instructions / 28 + kTokenIssue * tokens);
  const double streaming = memory_time(
      task.info.processors * blocks * t.k_groups * strips * task.blocks.block_bytes / kStripsPerBlock, task.info);
  const double steps = static_cast<double>(task.blocks.steps) / t.k_groups;
  return kStart + (steps + std::ceil(steps)) / 2 * soft_maximum(kSharpness, {waiting, issuing, streaming});
}

double gemv_time(const Tiling& t, const Task& task) {
  constexpr double kLaunch = 1.07;
  constexpr double kPartialSum = 0.0173;
  // Factors on a wave's time. Waves overlap, but a nearly empty last one starts late and runs alone.
  constexpr double kSparseWave = 1.17;
  constexpr double kFullWave = 0.93;

  const double blocks = tile_count(t, task) / task.info.processors;
  const int registers = gemv_registers(t.channels, t.tokens, task.format.decoder_size);
  const int resident = std::min(32, resident_blocks(registers, threads_of(t)));
  const double full_waves = std::ceil(blocks / resident) - 1;
  const double rest = blocks - full_waves * resident;
  const double exposed = full_waves > 0 ? std::lerp(kSparseWave, 1, rest / resident) : 1;
  return kLaunch + kFullWave * full_waves * gemv_wave_time(t, task, resident) +
         exposed * gemv_wave_time(t, task, rest) + kPartialSum * t.k_groups * t.channels * t.tokens / 128;
}

int wgmma_resident_blocks(const Tiling& t, const Task& task) {
  if (is_persistent(t.kernel) || wgmma_moves_registers(t.tokens, wgmma_group_blocks(t))) return 1;
  const int registers = 64 + std::max(8, t.tokens / 2);
  const auto by_memory =
      static_cast<int>((task.info.shared_memory_bytes + 1024) / (shared_bytes_of(t, task.blocks) + 1024));
  return std::min(resident_blocks(registers, threads_of(t)), by_memory);
}

// Clusters of more than two leave some SMs of each group idle.
double usable_processors(const Tiling& t, const DeviceInfo& info) {
  if (t.split <= 2) return info.processors;
  return std::floor(info.processors * (t.split <= 4 ? 0.85 : 0.73));
}

// How much a tiling of the Hopper kernel does.
struct Load {
  double tiles;
  double rounds;        ///< Tiles on the busiest SM.
  double waves;         ///< Those that follow one another.
  int steps;            ///< Of each.
  double blocks;        ///< Of weights, in a step.
  double dense_tokens;  ///< As many as would keep dense multiplies as busy.
  double x_bytes;       ///< In a step.
  double weight_bytes;
  double loaded_bytes;  ///< Of both, by what they cost: a ragged row of a box lies in two lines.

  Load(const Tiling& t, const Task& task)
      : tiles(tile_count(t, task)),
        rounds(t.kernel == Kernel::balanced ? tiles / task.info.processors
                                            : std::ceil(tiles * t.split / usable_processors(t, task.info))),
        waves(t.kernel == Kernel::wgmma ? std::ceil(rounds / wgmma_resident_blocks(t, task)) : rounds),
        steps(ceil_div(task.blocks.steps, t.split)),
        blocks(static_cast<double>(t.channels) / kBlockChannels),
        dense_tokens(task.format.sparse ? t.tokens / 2.0 : t.tokens),
        x_bytes(present_tokens(t, task) * kStepBytes),
        weight_bytes(blocks * task.blocks.block_bytes),
        loaded_bytes(x_bytes * (1 + (task.ragged_rows ? 1 : 0) + (task.split_sectors ? 1 : 0)) + weight_bytes) {}
};

// The main loop on the busiest SM.
double wgmma_loop_time(const Tiling& t, const Task& task, const Load& load) {
  // For one block of weights, by token or by decode instruction.
  constexpr double kMultiply = 0.00261;
  constexpr double kMultiplyBesideDecode = 0.00213;
  constexpr double kDecode = 0.00372;
  constexpr double kExposedDecode = 1.12e-05;  // by their square, as the other warpgroup covers a short wait
  // For one warpgroup's step, when nothing else overlaps it.
  constexpr double kStepLatency = 0.193;
  constexpr double kTokenLatency = 0.00104;
  constexpr double kDecodeLatency = 0.00178;
  constexpr double kRefill = 1.03;
  constexpr double kRefillByte = 2.12e-06;
  constexpr double kLoaderStep = 0.0453;
  constexpr double kLoaderBlock = 0.0939;
  constexpr double kSharedByte = 4.06e-06;
  constexpr double kLine = 0.00105;  // the copy engine's, for 128 bytes
  constexpr double kSharpness = 4.9;

  const double decode = task.format.decode_instructions;
  const bool drains = drains_each_step(t, task.format.decoder_size);
  const double block =
      std::max(kMultiply * load.dense_tokens, kMultiplyBesideDecode * load.dense_tokens + kDecode * decode) +
      (drains ? kExposedDecode * decode * decode : 0);
  // A stage is written once; each block reads its weights and all of its x.
  const double shared_bytes = (load.blocks + 1) * t.tokens * kStepBytes + 2 * load.weight_bytes;
  const double issuing = load.rounds * load.steps * std::max(block * load.blocks, kSharedByte * shared_bytes);
  const double waiting = load.waves * ceil_div(load.steps, t.k_groups) * wgmma_group_blocks(t) *
                         (kStepLatency + kTokenLatency * t.tokens + kDecodeLatency * decode);
  const double stages_ahead = t.stages - t.k_groups * (drains ? 0.5 : 1);
  const double loading =
      load.waves * load.steps *
      std::max((kRefill + kRefillByte * load.loaded_bytes) / stages_ahead, kLoaderStep + kLoaderBlock * load.blocks);
  const double lines = load.loaded_bytes / 128;
  return std::max(soft_maximum(kSharpness, {issuing, waiting, loading}), load.rounds * load.steps * kLine * lines);
}

// With two stages, a step lasts at least as long as the other's weights take to come, which is longer from memory.
double wgmma_two_stage_time(const Tiling& t, const Task& task, const Load& load) {
  constexpr double kWeightLatency = 1.2;
  constexpr double kMissedByte = 4.5e-05;

  if (t.stages > 2) return 0;
  const double sharing_tiles = tile_order(t, task.m, 1).height.value();
  return load.waves * load.steps * (kWeightLatency + kMissedByte * load.weight_bytes / sharing_tiles);
}

// Busy tensor cores leave no power to spare, so what all SMs spend on decoding and loading lowers the clock.
double wgmma_energy_time(const Task& task, const Load& load) {
  constexpr double kDecode = 0.00372;
  constexpr double kLoadedByte = 4.09e-06;

  const double step = load.blocks * kDecode * task.format.decode_instructions + kLoadedByte * load.loaded_bytes;
  return load.tiles * task.blocks.steps * step / task.info.processors;
}

// Handing sums over, and loading again what SMs at different places along K fail to share in L2.
double wgmma_balancing_time(const Tiling& t, const Task& task, const Load& load) {
  constexpr double kHandover = 1.4;
  constexpr double kHandedSum = 0.00013;
  constexpr double kFurtherGiver = 0.503;
  constexpr double kUsableCache = 0.274;
  constexpr double kExposedMiss = 0.0296;

  const double cut_tiles = balanced_cut_tiles(static_cast<int>(load.tiles), task.info.processors);
  if (cut_tiles == 0) return kHandover;  // as `persistent`, which is to be preferred
  const double further_givers = std::max(0.0, task.info.processors / cut_tiles - 1);
  const double token_tiles = tile_order(t, task.m, 1).height.value();
  const double footprint =
      task.blocks.steps * (token_tiles * load.x_bytes + cut_tiles / token_tiles * load.weight_bytes);
  const double missed = std::max(0.0, 1 - kUsableCache * static_cast<double>(task.info.cache_bytes) / footprint);
  const double loaded_again = cut_tiles * task.blocks.steps * (load.x_bytes + load.weight_bytes) - footprint;
  return (kHandover + kHandedSum * t.channels * t.tokens) * (1 + kFurtherGiver * further_givers) +
         kExposedMiss * missed * memory_time(std::max(0.0, loaded_again), task.info);
}

// What follows the last multiply of each tile.
double wgmma_output_time(const Tiling& t, const Task& task, const Load& load) {
  constexpr double kLocalSum = 0.000146;
  constexpr double kRemoteSum = 0.000243;
  constexpr double kClusterBarrier = 0.204;
  constexpr double kTeam = 0.0828;
  constexpr double kLastOutput = 5.15e-05;
  constexpr double kDirectOutput = 6.46e-05;

  const double outputs = t.channels * present_tokens(t, task);
  if (!is_persistent(t.kernel)) {
    return load.rounds * outputs * t.k_groups * (t.split > 1 ? kRemoteSum : kLocalSum) +
           load.waves * ((t.split > 1 ? kClusterBarrier : 0) + kTeam * t.k_groups);
  }
  const double storing = outputs * (t.direct ? std::ceil(load.rounds) * kDirectOutput : kLastOutput);
  return storing + (t.kernel == Kernel::balanced ? wgmma_balancing_time(t, task, load) : 0);
}

double wgmma_time(const Tiling& t, const Task& task) {
  constexpr double kLaunch = 2.93;
  constexpr double kClusterBlock = 0.166;
  constexpr double kSplitSectors = 1.2;
  constexpr double kEnergySharpness = 2.37;
  constexpr double kMemorySharpness = 1.86;

  const Load load(t, task);
  const double busy = soft_maximum(kEnergySharpness, {wgmma_loop_time(t, task, load), wgmma_energy_time(task, load)});
  const double streaming = memory_time(static_cast<double>(task.blocks.bytes()), task.info);
  const double start =
      kLaunch + (t.split > 1 ? kClusterBlock * load.blocks : 0) + (task.split_sectors ? kSplitSectors : 0);
  const double loop = std::max(soft_maximum(kMemorySharpness, {busy, streaming}), wgmma_two_stage_time(t, task, load));
  return start + loop + wgmma_output_time(t, task, load);
}

// The same on a copy of x whose rows are whole lines, if the workspace has room for one.
double wgmma_time_with_copy(const Tiling& t, Task task) {
  constexpr double kCopyLaunch = 1.0;
  constexpr double kCopyPasses = 2.7;

  const std::size_t bytes = task.m * task.blocks.steps * kStepBytes;
  if (!task.ragged_rows || used_workspace_bytes(t, task.info) + bytes > workspace_bytes(task.info, task.m))
    return INFINITY;
  task.ragged_rows = task.split_sectors = false;
  return kCopyLaunch + memory_time(kCopyPasses * static_cast<double>(bytes), task.info) + wgmma_time(t, task);
}

// Not fitted: the busiest SM's instructions, with a fixed cost for each step's barrier and loads.
double mma_time(const Tiling& t, const Task& task) {
  const double rounds = std::ceil(tile_count(t, task) / task.info.processors);
  const double block = 0.005 * (t.tokens + task.format.decode_instructions);
  return rounds * task.blocks.steps * (block * t.channels / kBlockChannels + 0.2);
}

}  // namespace

double estimate_microseconds(const Tiling& tiling, const Task& task) {
  if (is_wgmma(tiling.kernel)) return std::min(wgmma_time(tiling, task), wgmma_time_with_copy(tiling, task));
  return tiling.kernel == Kernel::gemv ? gemv_time(tiling, task) : mma_time(tiling, task);
}

bool copies_ragged_rows(const Tiling& tiling, const Task& task) {
  return task.ragged_rows && is_wgmma(tiling.kernel) && wgmma_time_with_copy(tiling, task) < wgmma_time(tiling, task);
}

}  // namespace nibblebench::pipeline
