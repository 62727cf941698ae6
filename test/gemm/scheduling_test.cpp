#include <algorithm>
#include <catch2/catch_test_macros.hpp>
#include <map>
#include <random>
#include <set>
#include <utility>
#include <vector>

#include "nibblebench/gemm/cuda/packing.hpp"
#include "nibblebench/gemm/heuristics/choose.hpp"
#include "nibblebench/gemm/heuristics/cost_model.hpp"
#include "nibblebench/gemm/scheduler/schedule.hpp"
#include "nibblebench/linear/backend.hpp"
#include "support/input_errors.hpp"

namespace nibblebench::gemm {
namespace {

constexpr DecoderTraits kQuickDecoder{18, 6, Widths::all, GemvLoads::vectors, DecoderSize::small};

DeviceInfo gpu_with(int compute_capability, int processors, std::int64_t shared_kib) {
  return {.kind = DeviceKind::cuda,
          .name = "a GPU",
          .processors = processors,
          .compute_capability = compute_capability,
          .shared_memory_bytes = shared_kib << 10};
}

std::vector<Segment> segments_of(const Schedule& schedule, int block) {
  std::vector<Segment> segments;
  Schedule::Cursor cursor = schedule.start(block);
  for (Segment next = schedule.next(cursor); next.k_tiles > 0; next = schedule.next(cursor)) segments.push_back(next);
  return segments;
}

bool covers_every_k_tile_once(const Schedule& schedule, int tiles, int k_tiles) {
  std::vector<int> visits(static_cast<std::size_t>(tiles) * k_tiles);
  for (int block = 0; block < schedule.blocks(); ++block) {
    for (const Segment& segment : segments_of(schedule, block)) {
      for (int i = 0; i < segment.k_tiles; ++i) ++visits.at(segment.tile * k_tiles + segment.first_k_tile + i);
    }
  }
  return std::ranges::count(visits, 1) == std::ssize(visits);
}

// A block gives at most one segment's sums away, before it waits for any. The block that finishes a tile takes, once
// each, the sums of all its earlier k_tiles.
bool fixes_up_in_order(const Schedule& schedule, int k_tiles) {
  std::map<int, Segment> given;
  bool right = true;
  for (int block = 0; block < schedule.blocks(); ++block) {
    bool waited = false;
    for (const Segment& segment : segments_of(schedule, block)) {
      if (segment.first_k_tile + segment.k_tiles < k_tiles) {
        right = right && !schedule.finishes(segment);
        right = right && !waited && given.emplace(block, segment).second;
        continue;
      }
      int missing = segment.first_k_tile;
      const Segment last = schedule.last_of_run(block);
      const bool is_last = last.tile == segment.tile && last.first_k_tile == missing && last.k_tiles == segment.k_tiles;
      right = right && (missing == 0 || is_last);
      schedule.for_each_peer(block, segment, [&](int peer) {
        const Segment part = given[peer];
        right = right && part.k_tiles > 0 && part.tile == segment.tile && part.first_k_tile + part.k_tiles == missing;
        missing = part.first_k_tile;
        waited = true;
        given.erase(peer);
      });
      right = right && missing == 0 && schedule.finishes(segment);
    }
    const Segment last = schedule.last_of_run(block);
    right = right && schedule.sends_partials(block) == given.contains(block) &&
            waited == (last.first_k_tile > 0 && schedule.finishes(last));
  }
  return right && given.empty();
}

TEST_CASE("a Divisor divides as the operator does", "[gemm]") {
  std::mt19937 random(1);
  int wrong = 0;
  for (int trial = 0; trial < 20000; ++trial) {
    const int divisor = std::max(1, static_cast<int>(random() >> (1 + trial % 31)));
    const auto any = static_cast<int>(random() >> 1);
    for (const int value : {0, divisor - 1, divisor, any, any / divisor * divisor, INT32_MAX}) {
      wrong += value / Divisor(divisor) == value / divisor && value % Divisor(divisor) == value % divisor ? 0 : 1;
    }
  }
  CHECK(wrong == 0);
}

TEST_CASE("the tile order visits every tile once", "[gemm]") {
  for (const int m : {1, 128, 129, 1024, 1025, 3000}) {
    const TileOrder order = tile_order({Kernel::persistent, 192, 128}, m, 1000);
    std::set<std::pair<int, int>> seen;
    for (int index = 0; index < order.count; ++index) {
      const auto [token_tile, channel_tile] = order.place(index);
      if (token_tile * 128 < m && channel_tile * 192 < 1000) seen.emplace(token_tile, channel_tile);
    }
    CHECK(std::ssize(seen) == ceil_div(m, 128) * 6);
  }
}

TEST_CASE("every schedule takes each k-tile once, and stream-K evenly", "[gemm]") {
  for (const int tiles : {1, 7, 40, 104, 132, 133, 170, 263, 264, 700}) {
    for (const int k_tiles : {1, 3, 32, 85}) {
      INFO(tiles << " tiles of " << k_tiles << " k-tiles");
      CHECK(covers_every_k_tile_once(schedule_of({Kernel::persistent}, tiles, k_tiles, 132), tiles, k_tiles));
      const Tiling clustered{.kernel = Kernel::split_k, .split = std::min(k_tiles, 3)};
      CHECK(covers_every_k_tile_once(schedule_of(clustered, tiles, k_tiles, 132), tiles, k_tiles));
      if (tiles * k_tiles < 132) continue;
      const Schedule balanced = schedule_of({Kernel::stream_k}, tiles, k_tiles, 132);
      CHECK(covers_every_k_tile_once(balanced, tiles, k_tiles));
      CHECK(fixes_up_in_order(balanced, k_tiles));
      int first_block_k_tiles = 0;
      for (const Segment& segment : segments_of(balanced, 0)) first_block_k_tiles += segment.k_tiles;
      CHECK(first_block_k_tiles == ceil_div(tiles * k_tiles, 132));
    }
  }
}

TEST_CASE("any product has a tiling on any GPU, and every one offered fits", "[gemm]") {
  std::mt19937 random(2);
  const auto up_to = [&](int bits) { return 1 + static_cast<int>(random() % (1U << (1 + random() % bits))); };
  for (const DeviceInfo& info :
       {gpu_with(90, 132, 227), gpu_with(90, 14, 227), gpu_with(80, 108, 163), gpu_with(89, 24, 99)}) {
    for (int trial = 0; trial < 150; ++trial) {
      const Task task{
          info,
          up_to(14),
          {up_to(11), up_to(9), 4352 + trial % 2 * 768},
          {26, 4 + trial % 2 * 2, static_cast<Widths>(trial % 4), static_cast<GemvLoads>(1 + trial % 5 / 3)}};
      const std::vector<Tiling> tilings = ranked_tilings(task);
      REQUIRE_FALSE(tilings.empty());
      CHECK(choose_tiling(task) == tilings.front());
      CHECK(std::ranges::all_of(tilings, [&](const Tiling& t) {
        const bool splits_fit = t.kernel == Kernel::mma || t.split * t.k_slices <= task.tiles.k_tiles;
        const std::size_t partials =
            t.kernel == Kernel::stream_k ? info.processors * (256 + 4 * t.channels * t.tokens) : 0;
        return splits_fit && threads_of(t, task.decoder) <= 1024 &&
               shared_bytes_of(t, task) <= info.shared_memory_bytes && partials <= fixup_bytes(info, task.m) &&
               (!is_rs(t.kernel) || info.use_hopper()) && choose_tiling(task, text_of(t)) == t;
      }));
    }
  }
}

TEST_CASE("ragged rows of x, which load at half the speed, are copied or get no tile that is mostly x", "[gemm]") {
  const DeviceInfo hopper = gpu_with(90, 132, 227);
  for (const int m : {512, 2048}) {
    for (const int channel_blocks : {64, 128, 384}) {
      const Task task{hopper, m, {channel_blocks, 32, 4352}, kQuickDecoder, true};
      const Tiling tiling = choose_tiling(task);
      CHECK((tiling.tokens <= tiling.channels || CostModel(task).copies_ragged_rows(tiling)));
    }
  }
}

TEST_CASE("ragged rows are copied where that pays and the workspace has room", "[gemm]") {
  const DeviceInfo hopper = gpu_with(90, 132, 227);
  const auto copies = [&](int m, int k_tiles, bool ragged, const char* config) {
    const Task task{hopper, m, {64, k_tiles, 4352}, kQuickDecoder, ragged};
    return CostModel(task).copies_ragged_rows(*parse_tiling(config));
  };
  CHECK(copies(128, 32, true, "wgmma-64x128-split2-stages6"));
  CHECK_FALSE(copies(128, 32, false, "wgmma-64x128-split2-stages6"));
  CHECK_FALSE(copies(128, 600, true, "wgmma-64x128-split2-stages6"));
  CHECK_FALSE(copies(256, 32, true, "balanced-128x256-stages2"));
  CHECK_FALSE(copies(8, 32, true, "wgmma-64x8-stages6"));
  CHECK_FALSE(copies(2048, 32, true, "persistent-256x128-stages3"));
}

TEST_CASE("the cost model counts the bytes that are stored, whatever x is", "[gemm]") {
  constexpr std::int64_t kSide = 1024;
  const DeviceInfo info = gpu_with(90, 132, 227);
  for (const linear::Recipe& recipe : linear::typical_recipes()) {
    if (!recipe.weights.quantized()) continue;
    Layout layout = linear::layout_for(info, {recipe, 1, kSide, kSide});
    layout.weight_only = recipe.weight_only_decode;
    const cuda::Packing packing = cuda::packing_of(layout);
    INFO(recipe.name);
    CHECK(std::cmp_equal(cuda::task_of(info, layout, packing, {}).tiles.bytes(), packing.scales_at));
  }
}

TEST_CASE("only clusters that the driver can place are used", "[gemm]") {
  DeviceInfo few = gpu_with(90, 16, 227);
  few.cluster_processors = {0, 16, 16};
  const Task task{few, 16, {2, 64, 4352}, kQuickDecoder};
  CHECK(std::ranges::max(ranked_tilings(task, 1000), {}, &Tiling::split).split == 2);
  CHECK_REJECTED(choose_tiling(task, "wgmma-64x16-split4-stages4"), "split4");
}

TEST_CASE("a config that is malformed or does not fit is refused by name", "[gemm]") {
  const DeviceInfo hopper = gpu_with(90, 132, 227);
  const Task task{hopper, 16, {64, 3, 4352}, {}};
  CHECK(choose_tiling(task, "wgmma-128x16-split3-stages4").split == 3);
  for (const char* config :
       {"wgmma", "fast", "wgmma-128x16-split4-stages4", "wgmma-100x16-stages4", "wgmma-128x16-stages4x",
        "wgmma-0x16-stages4", "wgmma-128x16-k0-stages4", "wgmma-128x16-split-1-stages4", "gemv-16x8",
        "wgmma-256x128-stages9", "balanced-64x16-stages4-direct", "balanced-256x16-stages4", "wgmma-64x48-stages4",
        "wgmma-256x128-stages3-direct", "wgmma-99999999999x16-stages4"}) {
    CHECK_REJECTED(choose_tiling(task, config), config);
  }
}

}  // namespace
}  // namespace nibblebench::gemm
