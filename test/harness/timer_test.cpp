#include "nibblebench/harness/timer.hpp"

#include <algorithm>
#include <catch2/catch_approx.hpp>
#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>
#include <set>

#include "support/fake_gpu.hpp"

namespace nibblebench::test {
namespace {

using Catch::Approx;
using Launched = FakeGpu::Launched;

/// A timer that has been calibrated, on a device whose notes start after that.
struct Rig {
  Rig(double seconds, const Method& method, double flops = 0, DeviceKind kind = DeviceKind::cuda)
      : rotation(make_rotation(seconds, method, flops, kind)), timer(rotation, method) {
    gpu.launches.clear();
    gpu.bursts.clear();
    gpu.rests.clear();
  }

  Rotation make_rotation(double seconds, const Method& method, double flops, DeviceKind kind) {
    gpu.properties.kind = kind;
    Workload workload = gpu.copying(seconds);
    workload.work.flops = flops;
    return {gpu, workload, rotation_size(gpu.info(), workload, method).copies};
  }

  [[nodiscard]] std::int64_t copy_of(const Launched& launch) const {
    std::int64_t copy = 0;
    while (rotation[copy][0].data != launch.input) ++copy;
    return copy;
  }

  [[nodiscard]] bool launches_follow_the_rotation() const {
    const auto breaks = [&](const Launched& a, const Launched& b) {
      return copy_of(b) != (copy_of(a) + 1) % rotation.size();
    };
    return std::ranges::adjacent_find(gpu.launches, breaks) == gpu.launches.end();
  }

  FakeGpu gpu;
  Rotation rotation;
  Timer timer;
};

constexpr double kHeavyFlops = 1e6;

}  // namespace

TEST_CASE("a batch is a graph of whole rotations that lasts about a millisecond", "[harness]") {
  const double seconds = GENERATE(1e-6, 3e-6, 40e-6);
  Rig rig(seconds, {});
  REQUIRE(rig.rotation.size() == 10);
  const std::int64_t launches = rig.timer.batch_launches();
  CHECK(launches % 10 == 0);
  CHECK(launches * seconds == Approx(1e-3).margin(0.5e-3));

  const int graphs = rig.gpu.graphs;
  const std::vector<Batch> batches = rig.timer.run(4 * launches);
  CHECK(rig.gpu.graphs == graphs);
  CHECK(batches.size() == 4);
  CHECK(std::ranges::all_of(rig.gpu.launches, &Launched::replayed));
  CHECK(std::ranges::none_of(rig.gpu.launches, &Launched::overlap));
  CHECK(rig.launches_follow_the_rotation());
}

TEST_CASE("no timed batch finds the device idle", "[harness]") {
  const double seconds = GENERATE(2e-6, 2e-3);
  const Launch launch = GENERATE(Launch::graph, Launch::eager);
  Rig rig(seconds, {.launch = launch}, kHeavyFlops);
  for (const Batch& batch : rig.timer.run(9 * rig.timer.batch_launches())) {
    CHECK(batch.seconds == Approx(batch.launches * seconds).epsilon(1e-9));
  }
}

TEST_CASE("a fixed count cuts the last batch and continues the rotation", "[harness]") {
  const Launch launch = GENERATE(Launch::graph, Launch::eager);
  Rig rig(3e-6, {.launch = launch});
  const std::int64_t whole = rig.timer.batch_launches();
  const std::vector<Batch> batches = rig.timer.run(whole + 7);
  REQUIRE(batches.size() == 2);
  CHECK(batches[0].launches == whole);
  CHECK(batches[1].launches == 7);
  CHECK(batches[1].seconds == Approx(21e-6));
  CHECK(rig.launches_follow_the_rotation());
  CHECK(rig.timer.last_copy() == rig.copy_of(rig.gpu.launches.back()));
}

TEST_CASE("on a CPU, batches shorter than the rotation continue it from run to run", "[harness]") {
  Rig rig(0.4e-3, {}, kHeavyFlops, DeviceKind::cpu);
  CHECK(rig.timer.batch_launches() == 3);
  for (const int launches : {1, 1, 4, 30}) rig.timer.run(launches);
  CHECK(rig.launches_follow_the_rotation());
  CHECK(rig.gpu.graphs == 0);
  CHECK(rig.gpu.rests.empty());
}

TEST_CASE("the hot, eager and overlapped modes change only what they name", "[harness]") {
  const Method method =
      GENERATE(Method{.cache = Cache::hot}, Method{.launch = Launch::eager}, Method{.launch = Launch::overlap});
  Rig rig(5e-6, method);
  CHECK(median_seconds(rig.timer.run(rig.timer.batch_launches())) == Approx(5e-6));
  std::set<const void*> inputs;
  for (const Launched& launch : rig.gpu.launches) inputs.insert(launch.input);
  CHECK(inputs.size() == (method.cache == Cache::hot ? 1 : 10));
  CHECK(rig.gpu.launches.back().replayed == (method.launch != Launch::eager));
  CHECK(rig.gpu.launches.back().overlap == (method.launch == Launch::overlap));
}

TEST_CASE("heavy work runs in short bursts, each followed by a rest", "[harness]") {
  Rig heavy(20e-6, {}, kHeavyFlops);
  heavy.timer.run(20 * heavy.timer.batch_launches());
  REQUIRE(heavy.gpu.rests.size() == heavy.gpu.bursts.size());
  CHECK(std::ranges::max(heavy.gpu.bursts) < 6e-3);
  for (std::size_t i = 0; i < heavy.gpu.bursts.size(); ++i) CHECK(heavy.gpu.rests[i] >= 3 * heavy.gpu.bursts[i]);

  Rig light(20e-6, {});
  light.timer.run(20 * light.timer.batch_launches());
  CHECK(light.gpu.bursts.size() == 1);
  CHECK(light.gpu.rests.empty());
}

TEST_CASE("a sustained load is held for two seconds before timing, and never rests", "[harness]") {
  Rig rig(100e-6, {.load = Load::sustained}, kHeavyFlops);
  rig.timer.run(20 * rig.timer.batch_launches());
  rig.timer.run(20 * rig.timer.batch_launches());
  const auto held = std::ranges::count(rig.gpu.launches, false, &Launched::timed);
  CHECK(held * 100e-6 == Approx(2).epsilon(0.02));
  CHECK(rig.gpu.launches[held].timed);
  CHECK(rig.gpu.rests.empty());
}

TEST_CASE("a round has five batches, unless they take seconds", "[harness]") {
  CHECK(Rig(1e-3, {.cache = Cache::hot}).timer.launches_for(0) == 5);
  CHECK(Rig(1e-3, {.cache = Cache::hot}).timer.launches_for(0.0195) == 20);
  Rig slow(2, {}, 0, DeviceKind::cpu);
  CHECK(slow.timer.launches_for(0.1) == 1);
  slow.timer.run(1);
  CHECK(slow.gpu.launches.size() == 1);
}

TEST_CASE("a launch that takes no time still gets a finite batch", "[harness]") {
  CHECK(Rig(0, {}).timer.batch_launches() == 4100);
}

TEST_CASE("one slow launch during calibration does not shrink the batches", "[harness]") {
  FakeGpu gpu;
  Rotation rotation(gpu, gpu.copying([&] { return gpu.launches.empty() ? 20e-3 : 2e-6; }));
  CHECK(Timer(rotation, {.cache = Cache::hot}).batch_launches() > 250);
}

TEST_CASE("noise is the interquartile range over the median, from five batches on", "[harness]") {
  std::vector<Batch> batches{{10, 100}, {10, 90}, {1, 11}, {10, 5000}};
  CHECK_FALSE(noise_of(batches).has_value());
  batches.push_back({10, 80});
  CHECK(median_seconds(batches) == 10);
  CHECK(noise_of(batches) == 0.2);
}

TEST_CASE("measure gives the median, whatever one batch does", "[harness]") {
  FakeGpu gpu;
  const Workload workload = gpu.copying([&] { return gpu.launches.size() == 400 ? 1.0 : 10e-6; });
  CHECK(measure(gpu, workload, {}, 7) == Approx(10e-6));
  CHECK(gpu.clock > 1);
}

TEST_CASE("on a CPU an interrupted batch is timed again, but a lasting slowdown stands", "[harness]") {
  const int slow_launches = GENERATE(1, 1000);
  FakeGpu device;
  device.properties.kind = DeviceKind::cpu;
  int until_stall = 1000;
  Rotation rotation(
      device, device.copying([&] { return --until_stall < 0 && -until_stall <= slow_launches ? 50e-3 : 2e-3; }), 2);
  Timer timer(rotation, {});
  until_stall = 8;
  const std::vector<Batch> batches = timer.run(10);
  REQUIRE(batches.size() == 10);
  CHECK(std::ranges::max(batches, {}, &Batch::seconds).seconds == Approx(slow_launches == 1 ? 2e-3 : 50e-3));
}

}  // namespace nibblebench::test
