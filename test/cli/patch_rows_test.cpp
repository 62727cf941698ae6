#include <catch2/matchers/catch_matchers_string.hpp>

#include "nibblebench/benchmarks/families.hpp"
#include "support/devices.hpp"
#include "support/words.hpp"

namespace nibblebench::test {

TEST_CASE("a patch row reports its first call beside the steady time, however often it is prepared", "[cli]") {
  using dense::patch::kFirstCallCounter;
  const benchmarks::Family family = benchmarks::patch_family();
  const std::vector<benchmarks::Row> rows = family.rows({}, cpu().info());
  REQUIRE(rows.size() == 1);
  const double first = rows[0].load_inputs(cpu())("block/32").counters.at(kFirstCallCounter);
  CHECK(rows[0].load_inputs(cpu())({}).counters.at(kFirstCallCounter) == first);

  const std::vector<benchmarks::Result> results{
      {.row = rows.data(), .seconds = 25e-6, .counters = {{kFirstCallCounter, 4e6}}}};
  CHECK_THAT(words_of(family.summary({}, cpu().info(), results)),
             Catch::Matchers::ContainsSubstring("image:336/patch:14/n:1024/dtype:f16 auto 4000 25.00"));
}

}  // namespace nibblebench::test
