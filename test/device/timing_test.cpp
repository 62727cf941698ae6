#include <sched.h>

#include <array>
#include <catch2/matchers/catch_matchers_string.hpp>
#include <stdexcept>

#include "support/devices.hpp"
#include "support/tensors.hpp"

namespace nibblebench::test {

DEVICE_TEST_CASE("a digest depends on every byte and on the order, and not on the device or alignment", "[device]") {
  const Tensor whole = device.random(DType::u8, 3, 100'003, 1);
  const ConstView row = whole.slice_rows(1, 1);
  CHECK(device.digest(row) == cpu().digest(device.download(row)));

  const View strided = whole.slice_cols(1, 13);
  const std::uint64_t before = device.digest(strided);
  device.fill_bytes(whole.slice_cols(14, 9), 0);
  CHECK(device.digest(strided) == before);
  const std::uint8_t last = bytes_of(device, strided).back();
  device.fill_bytes(strided.slice_rows(2, 1).slice_cols(12, 1), last ^ 1);
  CHECK(device.digest(strided) != before);

  const auto pair = [&](float first) {
    return tabulate(device, DType::f32, 2, 2, [&](auto index, auto) { return index == 0 ? first : -first; });
  };
  CHECK(device.digest(pair(1)) != device.digest(pair(-1)));
}

DEVICE_TEST_CASE("a recorded step works when it is replayed, and every timed step gets a time", "[device]") {
  const Tensor from = device.random(DType::u8, 1, 64, 1);
  const Tensor to = device.random(DType::u8, 1, 64, 2);
  const Step replay = device.record([&] { device.copy(to, from); });
  CHECK(bytes_of(device, to) != bytes_of(device, from));
  const std::vector<double> seconds = device.time(std::array{replay, replay, replay});
  CHECK(bytes_of(device, to) == bytes_of(device, from));
  REQUIRE(seconds.size() == 3);
  CHECK(seconds.back() > 0);
}

TEST_CASE("CPU threads that fill the processors are pinned while they are timed, and only then", "[device]") {
  const auto allowed_processors = [] {
    cpu_set_t allowed{};
    sched_getaffinity(0, sizeof allowed, &allowed);
    return CPU_COUNT(&allowed);
  };
  const int all = allowed_processors();
  if (all == 1) SKIP("needs two processors");
  int while_timed = 0;
  const std::array<Step, 1> steps{[&] { while_timed = allowed_processors(); }};
  open_cpu(all)->time(steps);
  CHECK(while_timed == 1);
  CHECK(allowed_processors() == all);
  open_cpu(all - 1)->time(steps);
  CHECK(while_timed == all);
}

TEST_CASE("a failed capture leaves the GPU usable", "[device][cuda]") {
  Device& device = gpu();
  CHECK_THROWS_WITH(device.record([] { throw std::runtime_error("no launch"); }), "no launch");
  CHECK_THROWS(device.record([&] { device.synchronize(); }));
  CHECK(values_of(device, device.random(DType::f32, 1, 3, 1)) == values_of(cpu(), cpu().random(DType::f32, 1, 3, 1)));
}

TEST_CASE("a GPU that has its management library reports its clock", "[device][cuda]") {
  if (gpu().versions().at("driver") == "unknown") SKIP("NVML is not installed");
  CHECK(gpu().telemetry().clock_mhz > 0);
}

}  // namespace nibblebench::test
