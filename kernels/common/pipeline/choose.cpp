#include "nibblebench/common/pipeline/choose.hpp"

#include <fmt/format.h>

#include <array>
#include <bit>
#include <tuple>

#include "nibblebench/common/pipeline/estimate.hpp"
#include "nibblebench/core/errors.hpp"

namespace nibblebench::pipeline {
namespace {

constexpr std::size_t kMostCandidates = 24;

int tokens_to_cover(std::int64_t m, int fewest, int most) {
  return static_cast<int>(std::bit_ceil(static_cast<unsigned>(std::clamp<std::int64_t>(m, fewest, most))));
}

class Candidates {
 public:
  explicit Candidates(const Task& task) : task_(task) {
    if (task.m <= 16) add_gemv();
    if (task.info.use_hopper()) {
      // Tiles that waste under half of their tokens, down to a quarter of the widest usual one.
      const int covering = tokens_to_cover(task.m, 8, kWgmmaWidths.back());
      const int fewest = std::min(covering, std::clamp(covering / 4, 16, 32));
      std::int64_t narrower_tiles = 0;
      for (const int tokens : kWgmmaWidths) {
        // Between the powers of two, a width must save a tile over the one before.
        const std::int64_t tiles = ceil_div(task.m, tokens);
        const bool useful = std::has_single_bit(static_cast<unsigned>(tokens)) || tiles < narrower_tiles;
        if (useful && tokens >= fewest && tokens <= covering) add_wgmma(tokens);
        narrower_tiles = tiles;
      }
    } else if (ranked_.empty()) {
      add_mma();
    }
    const auto kept = ranked_.begin() + static_cast<std::ptrdiff_t>(std::min(ranked_.size(), kMostCandidates));
    std::ranges::partial_sort(ranked_, kept, {}, &Estimated::microseconds);
    ranked_.erase(kept, ranked_.end());
  }

  [[nodiscard]] std::vector<Tiling> tilings() const {
    std::vector<Tiling> tilings;
    for (const Estimated& candidate : ranked_) tilings.push_back(candidate.tiling);
    return tilings;
  }

 private:
  struct Estimated {
    Tiling tiling;
    double microseconds;
  };

  bool add(const Tiling& tiling) {
    if (!is_legal(tiling, task_)) return false;
    ranked_.push_back({tiling, estimate_microseconds(tiling, task_)});
    return true;
  }

  void add_gemv() {
    for (const int channels : {16, 32}) {
      for (const int warps : {1, 2, 3, 4, 6, 8, 12, 16})
        add({Kernel::gemv, channels, tokens_to_cover(task_.m, 8, 16), warps});
    }
  }

  void add_mma() {
    for (const int tokens : {32, 64}) {
      for (const int channels : {64, 128, 256}) {
        add({Kernel::mma, channels, tokens, kMmaWarps * kMmaWarpChannels / channels, 1, mma_stages(tokens)});
      }
    }
  }

  // With as many stages as fit when `resident` blocks share an SM, and as the block has steps for.
  void add_with_stages(Tiling tiling, int resident) {
    const int steps = is_persistent(tiling.kernel) ? kWgmmaMostStages : ceil_div(task_.blocks.steps, tiling.split);
    const std::int64_t room = (task_.info.shared_memory_bytes + 1024) / resident - 1024;
    tiling.stages = std::min(round_up(std::max(steps, 2 * tiling.k_groups), tiling.k_groups),
                             kWgmmaMostStages / tiling.k_groups * tiling.k_groups);
    while (tiling.stages > 0 && shared_bytes_of(tiling, task_.blocks) > room) tiling.stages -= tiling.k_groups;
    add(tiling);
  }

  void add_wgmma(int tokens) {
    const std::int64_t n = std::int64_t{task_.blocks.channel_blocks} * kBlockChannels;
    const int processors = task_.info.processors;
    for (const int channels : {64, 128, 192, 256, 384}) {
      for (const Kernel kernel : {Kernel::persistent, Kernel::balanced}) {
        for (const bool direct : {false, true}) {
          add_with_stages({.kernel = kernel, .channels = channels, .tokens = tokens, .direct = direct}, 1);
        }
      }
      const std::int64_t tiles = ceil_div(task_.m, tokens) * ceil_div(n, channels);
      for (const int split : {1, 2, 3, 4, 8}) {
        if (tiles * split > 3 * processors) break;
        for (const int k_groups : {1, 2, 3, 4}) {
          if (channels * k_groups > 384) break;
          const auto resident = static_cast<int>(ceil_div(tiles * split, processors));
          add_with_stages({Kernel::wgmma, channels, tokens, k_groups, split}, resident);
        }
      }
    }
  }

  const Task& task_;
  std::vector<Estimated> ranked_;
};

// Ranking takes longer than a small product does, so each thread remembers its latest answers.
Tiling remembered_best(const Task& task) {
  using Key = std::tuple<std::int64_t, int, int, int, FormatTraits, double, int, std::int64_t, bool, bool, bool>;
  thread_local std::array<std::pair<Key, Tiling>, 251> remembered{};
  const auto& [info, m, blocks, format, ragged_rows, split_sectors] = task;
  const Key key{m,
                blocks.channel_blocks,
                blocks.steps,
                blocks.block_bytes,
                format,
                info.memory_bytes_per_second,
                info.processors,
                info.shared_memory_bytes,
                info.use_hopper(),
                ragged_rows,
                split_sectors};
  auto& [known, best] = remembered.at((blocks.bytes() + blocks.steps + m * 31) % remembered.size());
  if (known != key) {
    const std::vector<Tiling> ranked = ranked_tilings(task);
    if (ranked.empty()) throw InputError(fmt::format("no tile of this layer fits {}", info.name));
    known = key;
    best = ranked.front();
  }
  return best;
}

}  // namespace

std::vector<Tiling> ranked_tilings(const Task& task) { return Candidates(task).tilings(); }

Tiling choose_tiling(const Task& task, std::string_view config) {
  if (config.empty()) return remembered_best(task);
  const std::optional<Tiling> tiling = parse_tiling(config);
  if (!tiling || !is_legal(*tiling, task)) {
    throw InputError(fmt::format("'{}' is not a legal config for this problem on {}", config, task.info.name));
  }
  return *tiling;
}

}  // namespace nibblebench::pipeline
