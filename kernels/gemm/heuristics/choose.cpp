#include "nibblebench/gemm/heuristics/choose.hpp"

#include <fmt/format.h>

#include <array>
#include <bit>
#include <ranges>
#include <tuple>

#include "nibblebench/core/errors.hpp"
#include "nibblebench/gemm/heuristics/cost_model.hpp"

namespace nibblebench::gemm {
namespace {

int tokens_to_cover(std::int64_t m, int fewest, int most) {
  return static_cast<int>(std::bit_ceil(static_cast<unsigned>(std::clamp<std::int64_t>(m, fewest, most))));
}

/// Calls visit(tiling, microseconds) for the legal tilings that the model puts under `limit`, which the visitor may
/// lower as it goes.
template <class Visit>
class Search {
 public:
  Search(const Task& task, const double& limit, const Visit& visit)
      : task_(task), model_(task), limit_(limit), visit_(visit) {}

  void run() {
    const DecoderTraits& decoder = task_.decoder;
    const bool has_ring = task_.info.use_hopper() && decoder.widths != Widths::none;
    // A ring fills with weights while the pass runs, which a GEMV that gathers words never makes up for.
    const bool outrun = has_ring && task_.after_pass && decoder.gemv == GemvLoads::words;
    if (task_.m <= (has_gemv(decoder, 32, 16) ? 16 : 8) && !outrun) add_gemv();
    if (has_ring) {
      add_hopper();
    } else if (!found_) {
      add_mma();
    }
    if (!found_) add_gemv();  // It needs no stage of shared memory.
  }

 private:
  void add(const Tiling& tiling) {
    if (!is_legal(tiling, task_)) return;
    found_ = true;
    const double microseconds = model_.microseconds(tiling, limit_);
    if (microseconds < limit_) visit_(tiling, microseconds);
  }

  void add_gemv() {
    const int tokens = tokens_to_cover(task_.m, 8, has_gemv(task_.decoder, 32, 16) ? 16 : 8);
    for (const int warps : {16, 12, 8, 6, 4, 3, 2, 1}) {
      for (const int channels : {16, 32}) add({Kernel::gemv, channels, tokens, warps});
    }
  }

  void add_mma() {
    for (const int tokens : {32, 64}) {
      for (const int channels : {64, 128, 256}) {
        add({Kernel::mma, channels, tokens, kMmaWarps * kMmaWarpChannels / channels, 1, mma_stages(tokens)});
      }
    }
  }

  /// Tiles that waste under half of their tokens, down to a quarter of the widest usual one.
  void add_hopper() {
    if (task_.m > kPairTiling.tokens / 4) add(kPairTiling);
    const int covering = tokens_to_cover(task_.m, 8, kTileWidths.back());
    const int fewest = std::min(covering, std::clamp(covering / 4, 16, 32));
    const auto m = static_cast<int>(task_.m);
    for (const int tokens : std::views::reverse(kTileWidths)) {
      if (tokens < fewest || tokens > covering || !has_width(task_.decoder.widths, tokens)) continue;
      // Between the powers of two, a width must save a tile over the one before.
      if (!std::has_single_bit(static_cast<unsigned>(tokens)) && ceil_div(m, tokens) == ceil_div(m, tokens - 16))
        continue;
      const int most_tiles = std::max(most_warpgroups(task_.decoder, tokens, 1), tokens == 96 || tokens == 128 ? 4 : 0);
      for (const int tiles : {2, 4, 3, 1, 6}) {
        if (tiles <= most_tiles && model_.floor_of(tiles * kTileChannels, tokens) < limit_)
          add_tile(tiles, most_tiles, tokens);
      }
    }
  }

  void add_tile(int weight_tiles, int most_tiles, int tokens) {
    const int channels = weight_tiles * kTileChannels;
    constexpr int kEnoughStages = 3;  // a fourth gains less than borrowing slots costs
    const bool direct =
        can_borrow_slots(tokens) && stages_for({Kernel::persistent, channels, tokens}, 1) < kEnoughStages;
    for (const Kernel kernel : {Kernel::persistent, Kernel::stream_k}) {
      add_with_stages({kernel, channels, tokens}, 1);
      if (direct) add_with_stages({.kernel = kernel, .channels = channels, .tokens = tokens, .direct = true}, 1);
    }
    const std::int64_t tiles = tile_count({.channels = channels, .tokens = tokens}, task_);
    const int processors = task_.info.processors;
    for (const int split : {1, 2, 3, 4, 8}) {
      if (tiles * split > 3 * processors) break;
      for (int k_slices = 1; k_slices <= 4 && weight_tiles * k_slices <= most_tiles; ++k_slices) {
        add_with_stages({Kernel::split_k, channels, tokens, k_slices, split},
                        ceil_div(static_cast<int>(tiles) * split, processors));
      }
    }
  }

  [[nodiscard]] int room_for(int resident) const {
    return static_cast<int>(task_.info.shared_memory_bytes + 1024) / resident - 1024;
  }

  /// As many as fit when `resident` blocks share an SM.
  [[nodiscard]] int stages_for(const Tiling& tiling, int resident) const {
    const int outputs = stages_outputs(tiling) ? tiling.channels * tiling.tokens * 2 : 0;
    const StageBytes stage =
        stage_bytes(tiling.channels, tiling.tokens, task_.tiles.tile_bytes, task_.decoder.block_scales);
    return (room_for(resident) - kBarrierBytes - outputs) / stage.total();
  }

  /// With no more of them than the block has k-tiles for.
  void add_with_stages(Tiling tiling, int resident) {
    const int slices = tiling.k_slices;
    const int useful = is_persistent(tiling.kernel)
                           ? kMostStages
                           : std::max(ceil_div(task_.tiles.k_tiles, tiling.split) + slices - 1, 2 * slices);
    const int stages = std::min({stages_for(tiling, resident), useful, kMostStages});
    if (stages < 2 * slices || (resident > 1 && kBarrierBytes + partial_bytes(tiling) > room_for(resident))) return;
    tiling.stages = stages / slices * slices;
    add(tiling);
  }

  const Task& task_;
  CostModel model_;
  const double& limit_;
  const Visit& visit_;
  bool found_ = false;
};

Tiling best_tiling(const Task& task) {
  double limit = HUGE_VAL;
  std::optional<Tiling> best;
  const auto keep = [&](const Tiling& tiling, double microseconds) {
    best = tiling;
    limit = microseconds;
  };
  Search(task, limit, keep).run();
  if (!best) throw InputError(fmt::format("no tile of this layer fits {}", task.info.name));
  return *best;
}

// A decode loop asks for the same few again and again, so each thread remembers its latest answers.
Tiling remembered_best(const Task& task) {
  const auto& [info, m, tiles, decoder, ragged_rows, split_sectors, after_pass] = task;
  const std::tuple key{m,
                       tiles,
                       decoder,
                       ragged_rows,
                       split_sectors,
                       after_pass,
                       info.memory_bytes_per_second,
                       info.processors,
                       info.cache_bytes,
                       info.shared_memory_bytes,
                       info.cluster_processors,
                       info.use_hopper()};
  thread_local std::array<std::pair<std::remove_const_t<decltype(key)>, Tiling>, 251> remembered{};
  auto& [known, best] = remembered.at((tiles.bytes() + tiles.k_tiles + m * 31) % remembered.size());
  if (known != key) {
    best = best_tiling(task);
    known = key;
  }
  return best;
}

}  // namespace

std::vector<Tiling> ranked_tilings(const Task& task, std::size_t most) {
  std::vector<std::pair<double, Tiling>> ranked;
  const double limit = HUGE_VAL;
  const auto keep = [&](const Tiling& tiling, double microseconds) { ranked.emplace_back(microseconds, tiling); };
  Search(task, limit, keep).run();
  std::ranges::stable_sort(ranked, {}, [](const auto& entry) { return entry.first; });
  std::vector<Tiling> tilings;
  for (const auto& [microseconds, tiling] : ranked | std::views::take(most)) tilings.push_back(tiling);
  return tilings;
}

Tiling choose_tiling(const Task& task, std::string_view config) {
  if (config.empty()) return remembered_best(task);
  const std::optional<Tiling> tiling = parse_tiling(config);
  if (!tiling || !is_legal(*tiling, task)) {
    throw InputError(fmt::format("'{}' is not a legal config for this problem on {}", config, task.info.name));
  }
  return *tiling;
}

}  // namespace nibblebench::gemm
