#include <thread>

#include "support/input_errors.hpp"
#include "w4a16/support.hpp"

namespace nibblebench::test {
namespace {

using w4a16::Inputs;
using w4a16::Problem;

// Another Device on the same hardware, for its own stream.
std::unique_ptr<Device> open_twin(const DeviceInfo& info) {
  return info.kind == DeviceKind::cpu ? open_cpu() : open_cuda(0, info.portable);
}

void check_repeatable(Device& device, const Problem& problem, Configs configs, int runs) {
  for_each_workload(device, make_inputs(device, problem), configs, [&](const Workload& workload) {
    const Rotation rotation(device, workload);
    REQUIRE(verify(rotation).passed());
    const View y = rotation[0][kYOperand];
    const std::uint64_t first = device.digest(y);
    int different = 0;
    for (int run = 1; run < runs; ++run) {
      device.fill_bytes(y, 0xff);
      workload.launch(rotation[0], device.stream());
      different += device.digest(y) == first ? 0 : 1;
    }
    CHECK(different == 0);
  });
}

}  // namespace

PATH_TEST_CASE("w4a16 gives the same bits at every run", "[w4a16]") {
  check_repeatable(device, {1, 8960, 1536}, Configs::all, 100);
  check_repeatable(device, {48, 4096, 2048}, Configs::all, 3);
  check_repeatable(device, {16, 512, 256}, Configs::all, 10);
}

PATH_TEST_CASE("w4a16 weights serve two streams at once", "[w4a16]") {
  const std::unique_ptr<Device> twin = open_twin(device.info());
  // On a GPU the last has more tiles than SMs, so blocks hand sums to each other while another kernel holds SMs.
  const bool on_gpu = device.info().kind == DeviceKind::cuda;
  for (const Problem& problem : {Problem{1, 1024, 512}, Problem{on_gpu ? 700 : 30, 1024, on_gpu ? 8192 : 256}}) {
    for_each_workload(device, make_inputs(device, problem), Configs::all, [&](const Workload& workload) {
      const Rotation first(device, workload);
      const Rotation second(device, workload);
      device.synchronize();
      std::thread other([&] {
        for (int run = 0; run < 5; ++run) workload.launch(second[0], twin->stream());
        twin->synchronize();
      });
      for (int run = 0; run < 5; ++run) workload.launch(first[0], device.stream());
      other.join();
      CHECK(workload.check(first[0]).passed());
      CHECK(workload.check(second[0]).passed());
    });
  }
}

PATH_TEST_CASE("w4a16 refuses a workspace that was sized for fewer tokens", "[w4a16]") {
  const Inputs inputs = make_inputs(device, Problem{.m = 64, .k = 512, .n = 256, .actorder = true});
  const w4a16::PackedWeights packed = w4a16::pack(device, view_of(inputs.weights));
  const auto bytes =
      static_cast<std::int64_t>(workspace_bytes(device.info(), packed.layout, inputs.x.slice_rows(0, 32)));
  const Tensor workspace = device.allocate(DType::u8, 1, bytes);
  const Tensor y = device.random(DType::f16, 64, 256, 1);
  const std::uint64_t before = device.digest(y);
  CHECK_REJECTED(gemm(device.info(), packed.layout, {inputs.x, packed.data, {}, y, workspace}, device.stream()),
                 "workspace has");
  CHECK(device.digest(y) == before);
  for (std::int64_t m = 1; m <= 32; ++m) {
    const w4a16::Arguments fewer{inputs.x.slice_rows(0, m), packed.data, {}, y.slice_rows(0, m), workspace};
    CHECK_NOTHROW(gemm(device.info(), packed.layout, fewer, device.stream()));
  }
}

PATH_TEST_CASE("a recorded w4a16 call reads its input anew, also after a larger call", "[w4a16]") {
  const std::int64_t large = device.info().kind == DeviceKind::cuda ? 4096 : 200;
  for (const bool actorder : {false, true}) {
    const Inputs inputs = make_inputs(device, Problem{.m = 1, .k = 1024, .n = 256, .actorder = actorder});
    Inputs many = inputs;
    many.x = device.random(DType::f16, large, 1024, 2);
    std::uint64_t seed = 10;
    for_each_workload(device, inputs, Configs::chosen, [&](const Workload& workload) {
      const Rotation rotation(device, workload);
      const Step replay = device.record([&] { workload.launch(rotation[0], device.stream()); });
      check_variants(device, many, Configs::chosen);
      device.fill_random(inputs.x, ++seed, {});
      replay();
      CHECK(workload.check(rotation[0]).passed());
    });
  }
}

TEST_CASE("an overlapped w4a16 call waits for the call that writes its input", "[w4a16][cuda]") {
  for (Device* device : {&gpu(), &portable_gpu()}) {
    for (const Problem& problem : {Problem{1, 4096, 4096}, Problem{40, 4096, 4096}, Problem{1200, 4096, 4096},
                                   Problem{.m = 3, .k = 4096, .n = 4096, .actorder = true}}) {
      for_each_workload(*device, make_inputs(*device, problem), Configs::all, [&](const Workload& workload) {
        const Rotation rotation(*device, workload, 2);
        std::vector<View> second(rotation[1].begin(), rotation[1].end());
        second[kXOperand] = rotation[0][kYOperand];
        const auto chained = [&](bool overlap) {
          Stream stream = device->stream();
          stream.overlap = overlap;
          device->fill_bytes(second[kXOperand], 0xff);
          device->record([&] {
            workload.launch(rotation[0], stream);
            workload.launch(second, stream);
          })();
          return device->digest(second[kYOperand]);
        };
        CHECK(chained(true) == chained(false));
      });
    }
  }
}

}  // namespace nibblebench::test
