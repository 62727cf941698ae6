#include "nibblebench/gemm/heuristics/cost_model.hpp"

#include <initializer_list>

#include "nibblebench/gemm/scheduler/schedule.hpp"

namespace nibblebench::gemm {
namespace {

// The largest of several bounds, and somewhat more where they are close, as they never overlap perfectly.
double soft_maximum(double sharpness, std::initializer_list<double> bounds) {
  const double largest = std::max(bounds);
  const auto power = static_cast<float>(sharpness);
  float sum = 0;
  for (const double bound : bounds) sum += bound == largest ? 1 : std::pow(static_cast<float>(bound / largest), power);
  return largest * std::pow(sum, 1 / power);
}

// Without SSE4, std::ceil is a call.
double whole(double count) {
  const auto down = static_cast<double>(static_cast<std::int64_t>(count));
  return down < count ? down + 1 : down;
}

double present_tokens(const Tiling& t, const Task& task) {
  return static_cast<double>(std::min<std::int64_t>(task.m, t.tokens));
}

// Blocks that an SM holds at once, by the registers of each of its four schedulers.
int resident_blocks(int registers, int threads) { return std::max(1, 512 / registers * 4 / (threads / 32)); }

int rs_resident_blocks(const Tiling& t, const Task& task) {
  if (moves_registers(t.tokens, warpgroup_tiles(t))) return 1;
  const int registers = 64 + std::max(8, task.decoder.promotes ? t.tokens : t.tokens / 2);
  const int by_memory = static_cast<int>(task.info.shared_memory_bytes + 1024) / (shared_bytes_of(t, task) + 1024);
  return std::min(resident_blocks(registers, threads_of(t, task.decoder)), by_memory);
}

// Clusters of more than two leave some SMs of each GPC idle.
double cluster_processors(const DeviceInfo& info, int size) {
  if (info.cluster_processors[size] > 0) return info.cluster_processors[size];
  return size <= 2 ? info.processors : info.processors * 10 / 11;
}

// Not fitted: the busiest SM's instructions, with a fixed cost for each k-tile's barrier and loads.
double mma_time(const Tiling& t, const Task& task) {
  const double rounds = whole(static_cast<double>(tile_count(t, task)) / task.info.processors);
  const double tile = 0.005 * (t.tokens + task.decoder.instructions);
  return rounds * task.tiles.k_tiles * (tile * t.channels / kTileChannels + 0.2);
}

}  // namespace

CostModel::CostModel(const Task& task, const CostConstants& constants)
    : task_(task),
      c_(constants),
      byte_time_(1e6 / (task.info.memory_bytes_per_second > 0 ? task.info.memory_bytes_per_second
                                                              : 25e9 * task.info.processors)),
      streaming_(static_cast<double>(task.tiles.bytes()) * byte_time_) {}

// One wave in which an SM runs this many blocks side by side.
double CostModel::gemv_wave(const Tiling& t, double blocks) const {
  const bool words = task_.decoder.gemv == GemvLoads::words;
  const double warp_tiles = static_cast<double>(t.channels) / kWarpChannels;
  const double tokens = present_tokens(t, task_);
  const double waiting = c_.gemv_latency + c_.gemv_tile_latency * warp_tiles + c_.gemv_token_latency * tokens +
                         (words ? c_.gemv_word_latency : 0);
  const double instructions = task_.decoder.instructions + t.tokens / 2.0;
  const double inputs = words ? c_.gemv_word_issue + c_.gemv_word_token_issue * tokens : c_.gemv_token_issue * tokens;
  const double issuing = whole(blocks) * t.k_slices * (warp_tiles * c_.gemv_tile_issue * instructions / 28 + inputs);
  const double streaming =
      task_.info.processors * blocks * t.k_slices * warp_tiles * task_.tiles.tile_bytes / kTileWarps * byte_time_;
  const double k_tiles = static_cast<double>(task_.tiles.k_tiles) / t.k_slices;
  const double slowing =
      (task_.decoder.size == DecoderSize::bytes ? c_.gemv_bytes + c_.gemv_bytes_token * tokens : 0) +
      (task_.decoder.row_major && warp_tiles == 1 ? c_.gemv_narrow_rows : 0) +
      (task_.decoder.crowds_gemv && t.tokens > 8 ? (warp_tiles > 1 ? c_.gemv_crowded : c_.gemv_narrow_crowded) : 0);
  return c_.gemv_start + (1 + slowing) * (k_tiles + whole(k_tiles)) / 2 *
                             soft_maximum(c_.gemv_sharpness, {waiting, issuing, streaming});
}

double CostModel::gemv(const Tiling& t, double limit) const {
  const double fixed = c_.gemv_launch +
                       (task_.after_pass ? (t.tokens > 8 ? c_.gemv_wide_after_pass : c_.gemv_after_pass) : 0) +
                       c_.gemv_partial_sum * t.k_slices * t.channels * t.tokens / 128;
  const double least = fixed + std::min(c_.gemv_full_wave, 1.0) * c_.gemv_latency * task_.tiles.k_tiles / t.k_slices;
  if (least >= limit) return least;
  const double blocks = static_cast<double>(tile_count(t, task_)) / task_.info.processors;
  const int resident =
      std::min(32, resident_blocks(gemv_registers(t.channels, t.tokens, task_.decoder), 32 * t.k_slices));
  const double full_waves = whole(blocks / resident) - 1;
  if (full_waves == 0) return fixed + gemv_wave(t, blocks);
  const double rest = blocks - full_waves * resident;
  return fixed + c_.gemv_full_wave * full_waves * gemv_wave(t, resident) +
         std::lerp(c_.gemv_sparse_wave, 1, rest / resident) * gemv_wave(t, rest);
}

double CostModel::pair() const {
  const double rounds =
      whole(static_cast<double>(tile_count(kPairTiling, task_)) / std::max(cluster_processors(task_.info, 2) / 2, 1.0));
  const double k_tile = task_.decoder.promotes ? c_.pair_fp8_k_tile : c_.pair_int8_k_tile;
  return c_.pair_launch +
         soft_maximum(c_.memory_sharpness, {rounds * (c_.pair_output + k_tile * task_.tiles.k_tiles), streaming_});
}

// How much a tiling of the loop with A in registers does.
struct CostModel::Load {
  double tiles;
  double rounds;  ///< Tiles on the busiest SM.
  double waves;   ///< Those that follow one another.
  int k_tiles;    ///< Of each.
  double weight_tiles;
  double x_bytes;  ///< In a stage.
  double weight_bytes;
  double loaded_bytes;  ///< Of both, by what they cost: a ragged row of a box lies in two lines.
};

CostModel::Load CostModel::load_of(const Tiling& t, bool ragged) const {
  const auto tiles = static_cast<double>(tile_count(t, task_));
  const double processors = cluster_processors(task_.info, t.split) * (t.split > 4 ? c_.large_cluster_share : 1);
  const double rounds =
      t.kernel == Kernel::stream_k ? tiles / task_.info.processors : whole(tiles * t.split / processors);
  const bool shares_sm = t.kernel == Kernel::split_k && rounds > 1;
  const int weight_tiles = t.channels / kTileChannels;
  const double x_bytes = present_tokens(t, task_) * kKTileBytes;
  const double weight_bytes = weight_tiles * task_.tiles.tile_bytes;
  return {tiles,
          rounds,
          shares_sm ? whole(rounds / rs_resident_blocks(t, task_)) : rounds,
          ceil_div(task_.tiles.k_tiles, t.split),
          static_cast<double>(weight_tiles),
          x_bytes,
          weight_bytes,
          x_bytes * (ragged ? 2 + (task_.split_sectors ? 1 : 0) : 1) + weight_bytes};
}

// The issue slots and tensor cores that one weight tile takes.
double CostModel::weight_tile(int tokens, bool drains) const {
  const DecoderTraits& decoder = task_.decoder;
  const double dense_tokens = decoder.sparse ? tokens / 2.0 : tokens;
  const double promoting = (decoder.promotes ? c_.promote : 0) + (decoder.block_scales ? c_.block_scale : 0);
  const double busy = (c_.multiply_beside_decode + promoting) * dense_tokens + c_.decode * decoder.instructions;
  return std::max(c_.multiply * dense_tokens, busy) +
         (drains ? c_.exposed_decode * decoder.instructions * decoder.instructions : 0);
}

double CostModel::floor_of(int channels, int tokens) const {
  const double weight_tiles =
      static_cast<double>(tile_count({.channels = channels, .tokens = tokens}, task_)) * channels / kTileChannels;
  return c_.launch +
         std::max(streaming_, weight_tiles * task_.tiles.k_tiles * weight_tile(tokens, false) / task_.info.processors);
}

// Sending partial sums on, and loading again what SMs at different places along K fail to share in L2.
double CostModel::fixup(const Tiling& t, const Load& load) const {
  const double cut_tiles = stream_k_tiles(static_cast<int>(load.tiles), task_.info.processors);
  if (cut_tiles == 0) return c_.fixup;  // as `persistent`, which is to be preferred
  const double further_peers = std::max(0.0, task_.info.processors / cut_tiles - 1);
  const double token_tiles = band_height(ceil_div(static_cast<int>(task_.m), t.tokens), task_.m);
  const double footprint =
      task_.tiles.k_tiles * (token_tiles * load.x_bytes + cut_tiles / token_tiles * load.weight_bytes);
  const double missed = std::max(0.0, 1 - c_.usable_cache * static_cast<double>(task_.info.cache_bytes) / footprint);
  const double loaded_again = cut_tiles * task_.tiles.k_tiles * (load.x_bytes + load.weight_bytes) - footprint;
  return (c_.fixup + c_.fixup_sum * t.channels * t.tokens) * (1 + c_.further_peer * further_peers) +
         c_.exposed_miss * missed * std::max(0.0, loaded_again) * byte_time_;
}

// What follows the last MMA of each tile.
double CostModel::output(const Tiling& t, const Load& load) const {
  const double outputs = t.channels * present_tokens(t, task_);
  if (!is_persistent(t.kernel)) {
    return load.rounds * outputs * t.k_slices * (t.split > 1 ? c_.remote_sum : c_.local_sum) +
           load.waves * ((t.split > 1 ? c_.cluster_barrier : 0) + c_.k_slice * t.k_slices);
  }
  const double storing = outputs * (c_.last_output + (t.direct ? whole(load.rounds) * c_.direct_output : 0));
  return storing + (t.kernel == Kernel::stream_k ? fixup(t, load) : 0);
}

double CostModel::rs(const Tiling& t, bool ragged, double limit) const {
  const DecoderTraits& decoder = task_.decoder;
  const Load load = load_of(t, ragged);
  const bool drains = drains_each_k_tile(t, decoder);
  const double stages = load.rounds * load.k_tiles;
  const double serial_stages = load.waves * load.k_tiles;

  // On the busiest SM. A stage is written once; each weight tile's warpgroup reads it and all of x.
  const double shared_bytes = (load.weight_tiles + 1) * t.tokens * kKTileBytes + 2 * load.weight_bytes;
  const double issuing =
      stages * std::max(weight_tile(t.tokens, drains) * load.weight_tiles, c_.shared_byte * shared_bytes);
  const double token_latency = c_.token_latency + (decoder.promotes ? c_.promote_latency : 0);
  const double waiting = load.waves * ceil_div(load.k_tiles, t.k_slices) * warpgroup_tiles(t) *
                         (c_.k_tile_latency + token_latency * t.tokens + c_.decode_latency * decoder.instructions);
  const double stages_ahead = t.stages - t.k_slices * (drains ? 0.5 : 1);
  const double loading = serial_stages * std::max((c_.refill + c_.refill_byte * load.loaded_bytes) / stages_ahead,
                                                  c_.producer_k_tile + c_.producer_tile * load.weight_tiles);
  const double lines = stages * c_.tma_line * load.loaded_bytes / 128;

  // With two stages, each lasts at least as long as the other's weights take to come, which is longer from memory.
  double two_stages = 0;
  if (t.stages <= 2) {
    const double sharing_tiles = band_height(ceil_div(static_cast<int>(task_.m), t.tokens), task_.m);
    two_stages = serial_stages * (c_.two_stage_latency + c_.two_stage_byte * load.weight_bytes / sharing_tiles);
  }

  // Busy tensor cores leave no power to spare, so what all SMs spend on decoding and loading lowers the clock.
  const double energy =
      load.tiles * task_.tiles.k_tiles / task_.info.processors *
      (load.weight_tiles * c_.energy_decode * decoder.instructions + c_.energy_byte * load.loaded_bytes);

  const double ends = c_.launch + (t.split > 1 ? c_.cluster_tile * load.weight_tiles : 0) +
                      (ragged && task_.split_sectors ? c_.split_sectors : 0) + output(t, load);
  const double largest = std::max({issuing, waiting, loading, lines});
  // A soft maximum is no less than one that is sharper.
  const bool quadratic = c_.memory_sharpness <= 2;
  const double least =
      quadratic ? std::sqrt(largest * largest + streaming_ * streaming_) : std::max(largest, streaming_);
  if (ends + std::max(least, two_stages) >= limit) return limit;

  const double loop = std::max(soft_maximum(c_.loop_sharpness, {issuing, waiting, loading}), lines);
  const double busy = soft_maximum(c_.energy_sharpness, {loop, energy});
  return ends + std::max(soft_maximum(c_.memory_sharpness, {busy, streaming_}), two_stages);
}

// The same on a copy of x whose rows are whole lines, if the workspace has room for one.
double CostModel::rs_after_copy(const Tiling& t, double limit) const {
  const std::size_t bytes = task_.m * task_.tiles.k_tiles * kKTileBytes;
  if (!task_.ragged_rows || used_fixup_bytes(t, task_.info) + bytes > fixup_bytes(task_.info, task_.m)) return HUGE_VAL;
  const double copy = c_.copy_launch + c_.copy_passes * static_cast<double>(bytes) * byte_time_;
  const double product = rs(t, false, limit - copy);
  return product >= limit - copy ? limit : copy + product;
}

double CostModel::microseconds(const Tiling& tiling, double limit) const {
  if (is_rs(tiling.kernel)) return std::min(rs(tiling, task_.ragged_rows, limit), rs_after_copy(tiling, limit));
  if (tiling.kernel == Kernel::pair) return pair();
  return tiling.kernel == Kernel::gemv ? gemv(tiling, limit) : mma_time(tiling, task_);
}

bool CostModel::copies_ragged_rows(const Tiling& tiling) const {
  return task_.ragged_rows && is_rs(tiling.kernel) && rs_after_copy(tiling, HUGE_VAL) < rs(tiling, true, HUGE_VAL);
}

}  // namespace nibblebench::gemm
