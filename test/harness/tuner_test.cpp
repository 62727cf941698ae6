#include "nibblebench/harness/tuner.hpp"

#include <algorithm>
#include <catch2/catch_approx.hpp>
#include <catch2/generators/catch_generators.hpp>
#include <map>

#include "support/fake_gpu.hpp"
#include "support/input_errors.hpp"

namespace nibblebench::test {
namespace {

using Catch::Approx;
using Catch::Matchers::ContainsSubstring;

constexpr double kBudget = 1e-3;

/// A variant whose configs take scripted times. By itself it chooses `own`.
struct Scripted {
  std::map<Config, double> microseconds;
  Config own = "a";
  /// May change a config's workload, each time that it is prepared.
  std::function<void(const Config&, Workload&)> alter = [](const Config&, Workload&) {};
  std::map<Config, int> preparations;
  FakeGpu gpu;

  Tuning run(double budget = kBudget) {
    std::vector<Config> configs;
    for (const auto& entry : microseconds) configs.push_back(entry.first);
    const auto make = [this](const Config& asked) {
      const Config config = asked.empty() ? own : asked;
      ++preparations[config];
      Workload workload = gpu.copying(1e-6 * (microseconds.contains(config) ? microseconds.at(config) : 10));
      workload.label = config;
      alter(config, workload);
      return workload;
    };
    return tune(gpu, configs, make, budget);
  }
};

const Candidate& named(const Tuning& tuning, const Config& config) {
  const auto found = std::ranges::find(tuning.candidates, config, &Candidate::config);
  REQUIRE(found != tuning.candidates.end());
  return *found;
}

void write_nothing(Workload& workload) {
  workload.launch = [](Views, Stream) {};
}

}  // namespace

TEST_CASE("the tuner times every config once and keeps the fastest", "[tuner]") {
  Scripted variant{.microseconds = {{"a", 12}, {"b", 10}, {"c", 7}, {"d", 9}, {"e", 8}}, .own = "b"};
  const Tuning tuning = variant.run();
  CHECK(tuning.choice == "c");
  REQUIRE(tuning.candidates.size() == 5);
  CHECK(tuning.candidates.front().config == "b");
  for (const auto& [config, time] : variant.microseconds) {
    CHECK(named(tuning, config).seconds == Approx(time * 1e-6));
    CHECK(named(tuning, config).final_seconds.has_value() == (config == "b" || config == "c" || config == "e"));
  }
}

TEST_CASE("the variant's own choice wins a tie", "[tuner]") {
  CHECK(Scripted{{{"a", 10}, {"b", 9.95}}}.run().choice == "a");
  CHECK(Scripted{{{"a", 10}, {"b", 9.8}}}.run().choice == "b");
}

TEST_CASE("an own choice that is no legal config is kept as the empty one", "[tuner]") {
  CHECK(Scripted{{{"b", 11}}, "by rule"}.run().choice == "");
  CHECK(Scripted{{{"b", 9}}, "by rule"}.run().choice == "b");
}

TEST_CASE("a gain within the noise does not displace the variant's own choice", "[tuner]") {
  Scripted variant{{{"a", 10}, {"b", 9.5}}};
  const double wobble = GENERATE(0.0, 0.2);
  variant.alter = [&](const Config& config, Workload& workload) {
    if (config != "b" || variant.preparations[config] == 1) return;
    workload = variant.gpu.copying(9.5e-6 * (variant.preparations[config] == 2 ? 1 + wobble : 1 - wobble));
  };
  const Tuning tuning = variant.run();
  CHECK(named(tuning, "b").final_seconds.value_or(0) == Approx(9.5e-6));
  CHECK(tuning.choice == (wobble > 0 ? "a" : "b"));
}

TEST_CASE("one lucky time does not win", "[tuner]") {
  Scripted variant{{{"a", 10}, {"b", 5}}};
  variant.alter = [&](const Config& config, Workload& workload) {
    if (config == "b" && variant.preparations[config] > 1) workload = variant.gpu.copying(11e-6);
  };
  CHECK(variant.run().choice == "a");
}

TEST_CASE("the tuner drops a config that fails, however fast", "[tuner]") {
  Scripted variant{{{"a", 10}, {"b", 9}, {"wrong", 1}, {"wrong when timed", 1}, {"too large", 1}}};
  variant.alter = [&](const Config& config, Workload& workload) {
    if (config == "too large") throw OutOfMemory("no room");
    if (config == "wrong") write_nothing(workload);
    if (config != "wrong when timed") return;
    workload.launch = [&, honest = workload.launch](Views views, Stream stream) {
      variant.gpu.clock += 1e-6;
      if (!variant.gpu.replaying()) honest(views, stream);
    };
  };
  const Tuning tuning = variant.run();
  CHECK(tuning.choice == "b");
  CHECK_THAT(named(tuning, "wrong").failure, ContainsSubstring("y differs"));
  CHECK_THAT(named(tuning, "wrong when timed").failure, ContainsSubstring("y differs"));
  CHECK(named(tuning, "too large").failure == "no room");
}

TEST_CASE("a slower config stands in when the faster ones fail", "[tuner]") {
  Scripted variant{{{"a", 1}, {"b", 2}, {"c", 3}, {"d", 20}}};
  variant.alter = [&](const Config& config, Workload& workload) {
    if (config == "a" || variant.preparations[config] > 1) write_nothing(workload);
  };
  CHECK(variant.run().choice == "d");

  variant.alter = [](const Config&, Workload& workload) { write_nothing(workload); };
  CHECK_FALSE(variant.run().choice);
}

TEST_CASE("a config that takes the device with it is named", "[tuner]") {
  Scripted variant{{{"a", 10}, {"b", 9}, {"c", 8}}};
  variant.alter = [&](const Config& config, Workload&) { variant.gpu.lost = variant.gpu.lost || config == "b"; };
  CHECK_THROWS_WITH(variant.run(), ContainsSubstring("config 'b'"));
  CHECK_FALSE(variant.preparations.contains("c"));
}

TEST_CASE("the device's time follows the budget", "[tuner]") {
  const double budget = GENERATE(1e-3, 10e-3);
  Scripted variant{{{"a", 4}, {"b", 5}, {"c", 6}}};
  variant.run(budget);
  CHECK(variant.gpu.clock > 3 * budget * 0.5);
  CHECK(variant.gpu.clock < 3 * budget * 2);
  CHECK_REJECTED(variant.run(0), "budget");
}

}  // namespace nibblebench::test
