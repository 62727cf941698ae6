#include "nibblebench/rmsnorm_quant/cpu/row_cursor.hpp"

#include <algorithm>
#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>
#include <random>
#include <vector>

namespace nibblebench::rmsnorm_quant::cpu {
namespace {

constexpr int kNobody = -1;

/// The thread that takes each row, where each turn goes to a thread with a chance in proportion to its speed.
std::vector<int> takers(std::int64_t rows, std::int64_t cols, const std::vector<double>& speeds) {
  const auto threads = static_cast<int>(speeds.size());
  std::atomic<std::int64_t> drawn = 0;
  std::vector<RowCursor> cursors;
  cursors.reserve(threads);
  for (int thread = 0; thread < threads; ++thread) cursors.emplace_back(rows, cols, thread, threads, drawn);
  std::mt19937 random(1);
  std::discrete_distribution<int> turn(speeds.begin(), speeds.end());
  std::vector<int> taken(rows, kNobody);
  while (!std::ranges::all_of(cursors, &RowCursor::done)) {
    const int thread = turn(random);
    RowCursor& at = cursors[thread];
    if (at.done()) continue;
    REQUIRE(taken.at(at.row()) == kNobody);
    taken[at.row()] = thread;
    const std::int64_t announced = at.ahead();
    at.advance();
    REQUIRE(at.row() == announced);
  }
  return taken;
}

}  // namespace

TEST_CASE("every row goes to one thread, which knows it a row ahead", "[rmsnorm_quant][cpu]") {
  const std::int64_t rows = GENERATE(1, 2, 5, 64, 301);
  const std::int64_t cols = GENERATE(1, 4096, 65536);
  const int threads = GENERATE(1, 2, 3, 16);
  CAPTURE(rows, cols, threads);
  CHECK(std::ranges::count(takers(rows, cols, std::vector(threads, 1.0)), kNobody) == 0);
}

TEST_CASE("a faster thread takes more rows, unless there are few", "[rmsnorm_quant][cpu]") {
  CHECK(std::ranges::count(takers(1024, 4096, {1, 2}), 1) > 600);
  CHECK(takers(4, 4096, {1, 2}) == std::vector{0, 0, 1, 1});
}

}  // namespace nibblebench::rmsnorm_quant::cpu
