#include <algorithm>
#include <catch2/catch_test_macros.hpp>
#include <map>
#include <random>
#include <set>
#include <vector>

#include "nibblebench/common/pipeline/choose.hpp"
#include "nibblebench/common/pipeline/estimate.hpp"
#include "nibblebench/common/pipeline/schedule.hpp"
#include "support/input_errors.hpp"

namespace nibblebench::pipeline {
namespace {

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
  for (Segment next = schedule.next(cursor); next.steps > 0; next = schedule.next(cursor)) segments.push_back(next);
  return segments;
}

bool covers_every_step_once(const Schedule& schedule, int tiles, int steps) {
  std::vector<int> visits(static_cast<std::size_t>(tiles) * steps);
  for (int block = 0; block < schedule.blocks(); ++block) {
    for (const Segment& segment : segments_of(schedule, block)) {
      for (int i = 0; i < segment.steps; ++i) ++visits.at(segment.tile * steps + segment.first_step + i);
    }
  }
  return std::ranges::count(visits, 1) == std::ssize(visits);
}

// A block gives at most one segment's sums away, before it waits for any. The block that finishes a tile takes, once
// each, the sums of all its earlier steps.
bool hands_over_in_order(const Schedule& schedule, int steps) {
  std::map<int, Segment> given;
  bool right = true;
  for (int block = 0; block < schedule.blocks(); ++block) {
    bool waited = false;
    for (const Segment& segment : segments_of(schedule, block)) {
      if (segment.first_step + segment.steps < steps) {
        right = right && !schedule.finishes(segment);
        right = right && !waited && given.emplace(block, segment).second;
        continue;
      }
      int missing = segment.first_step;
      const Segment last = schedule.last_of_run(block);
      const bool is_last = last.tile == segment.tile && last.first_step == missing && last.steps == segment.steps;
      right = right && (missing == 0 || is_last);
      schedule.for_each_giver(block, segment, [&](int giver) {
        const Segment part = given[giver];
        right = right && part.steps > 0 && part.tile == segment.tile && part.first_step + part.steps == missing;
        missing = part.first_step;
        waited = true;
        given.erase(giver);
      });
      right = right && missing == 0 && schedule.finishes(segment);
    }
    const Segment last = schedule.last_of_run(block);
    right = right && schedule.gives(block) == given.contains(block) &&
            waited == (last.first_step > 0 && schedule.finishes(last));
  }
  return right && given.empty();
}

TEST_CASE("a Divisor divides as the operator does", "[common]") {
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

TEST_CASE("the tile order visits every tile once", "[common]") {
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

TEST_CASE("every schedule takes each step once, and a balanced one evenly", "[common]") {
  for (const int tiles : {1, 7, 40, 104, 132, 133, 170, 263, 264, 700}) {
    for (const int steps : {1, 3, 32, 85}) {
      INFO(tiles << " tiles of " << steps << " steps");
      CHECK(covers_every_step_once(schedule_of({Kernel::persistent}, tiles, steps, 132), tiles, steps));
      const Tiling clustered{.kernel = Kernel::wgmma, .split = std::min(steps, 3)};
      CHECK(covers_every_step_once(schedule_of(clustered, tiles, steps, 132), tiles, steps));
      if (tiles * steps < 132) continue;
      const Schedule balanced = schedule_of({Kernel::balanced}, tiles, steps, 132);
      CHECK(covers_every_step_once(balanced, tiles, steps));
      CHECK(hands_over_in_order(balanced, steps));
      int first_block_steps = 0;
      for (const Segment& segment : segments_of(balanced, 0)) first_block_steps += segment.steps;
      CHECK(first_block_steps == ceil_div(tiles * steps, 132));
    }
  }
}

TEST_CASE("any product has a tiling on any GPU, and every one offered fits", "[common]") {
  std::mt19937 random(2);
  const auto up_to = [&](int bits) { return 1 + static_cast<int>(random() % (1U << (1 + random() % bits))); };
  for (const DeviceInfo& info :
       {gpu_with(90, 132, 227), gpu_with(90, 14, 227), gpu_with(80, 108, 163), gpu_with(89, 24, 99)}) {
    for (int trial = 0; trial < 150; ++trial) {
      const Task task{info,
                      up_to(14),
                      {up_to(11), up_to(9), 4352 + trial % 2 * 768},
                      {26, 4 + trial % 2 * 2, trial % 3 == 0, trial % 5 < 3}};
      const std::vector<Tiling> tilings = ranked_tilings(task);
      REQUIRE_FALSE(tilings.empty());
      CHECK(choose_tiling(task) == tilings.front());
      CHECK(std::ranges::all_of(tilings, [&](const Tiling& t) {
        const bool splits_fit = t.kernel == Kernel::mma || t.split * t.k_groups <= task.blocks.steps;
        const std::size_t handed =
            t.kernel == Kernel::balanced ? info.processors * (256 + 4 * t.channels * t.tokens) : 0;
        return splits_fit && threads_of(t) <= 1024 && shared_bytes_of(t, task.blocks) <= info.shared_memory_bytes &&
               handed <= workspace_bytes(info, task.m) && (!is_wgmma(t.kernel) || info.use_hopper()) &&
               choose_tiling(task, text_of(t)) == t;
      }));
    }
  }
}

TEST_CASE("ragged rows of x, which load at half the speed, are copied or get no tile that is mostly x", "[common]") {
  const DeviceInfo hopper = gpu_with(90, 132, 227);
  for (const int m : {512, 2048}) {
    for (const int channel_blocks : {64, 128, 384}) {
      const Task task{hopper, m, {channel_blocks, 32, 4352}, {18, 6, true, true, false, DecoderSize::small}, true};
      const Tiling tiling = choose_tiling(task);
      CHECK((tiling.tokens <= tiling.channels || copies_ragged_rows(tiling, task)));
    }
  }
}

TEST_CASE("ragged rows are copied where that pays and the workspace has room", "[common]") {
  const DeviceInfo hopper = gpu_with(90, 132, 227);
  const auto copies = [&](int m, int steps, bool ragged, const char* config) {
    return copies_ragged_rows(*parse_tiling(config), {hopper, m, {64, steps, 4352}, {18, 6, true, true}, ragged});
  };
  CHECK(copies(128, 32, true, "wgmma-64x128-split2-stages6"));
  CHECK_FALSE(copies(128, 32, false, "wgmma-64x128-split2-stages6"));
  CHECK_FALSE(copies(128, 600, true, "wgmma-64x128-split2-stages6"));
  CHECK_FALSE(copies(256, 32, true, "balanced-128x256-stages2"));
  CHECK_FALSE(copies(8, 32, true, "wgmma-64x8-stages6"));
  CHECK_FALSE(copies(2048, 32, true, "persistent-256x128-stages3"));
}

TEST_CASE("a config that is malformed or does not fit is refused by name", "[common]") {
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
}  // namespace nibblebench::pipeline
