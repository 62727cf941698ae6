#include <algorithm>
#include <set>

#include "nibblebench/harness/verify.hpp"
#include "support/devices.hpp"
#include "support/tensors.hpp"

namespace nibblebench::test {
namespace {

enum : std::uint8_t { kX, kState, kY, kScratch, kAbsent };

/// Copies a strided, misaligned x to y and to `state`.
Workload copying(Device& device) {
  const Tensor whole = device.random(DType::f16, 3, 9, 1);
  const Tensor x{whole.slice_cols(1, 5), whole.owner};
  const Tensor state{device.random(DType::f16, 3, 8, 2)};
  return {.operands = {{"x", Role::input, x},
                       {"state", Role::in_out, {state.slice_cols(0, 5), state.owner}},
                       {"y", Role::output, shape_only(DType::f16, 3, 5)},
                       {"scratch", Role::scratch, shape_only(DType::u8, 1, 7)},
                       {"absent", Role::input, {}}},
          .launch =
              [&device](Views views, Stream) {
                device.copy(views[kY], views[kX]);
                device.copy(views[kState], views[kX]);
              },
          .check = [&device,
                    x](Views views) { return Check{bytes_of(device, views[kY]) == bytes_of(device, x) ? 0.0 : 2.0}; }};
}

bool poisoned(Device& device, ConstView view) {
  return std::ranges::all_of(bytes_of(device, view), [](std::uint8_t byte) { return byte == 0xFF; });
}

RotationSize size_for(std::int64_t cache_bytes, std::int64_t operand_bytes) {
  const Workload workload{.operands = {{"y", Role::output, shape_only(DType::u8, 1, operand_bytes)},
                                       {"scratch", Role::scratch, shape_only(DType::u8, 1, 1 << 30)}}};
  return cold_rotation_size({.cache_bytes = cache_bytes}, workload);
}

}  // namespace

DEVICE_TEST_CASE("every copy of a rotation has its own operands, laid out as the first", "[harness]") {
  const Workload workload = copying(device);
  const std::vector<std::uint8_t> first_state = bytes_of(device, workload.operands[kState].tensor);
  Rotation rotation(device, workload, 7);
  CHECK(rotation[0][kX].data == workload.operands[kX].tensor.data);
  std::set<const void*> addresses;
  for (std::int64_t copy = 0; copy < rotation.size(); ++copy) {
    const Views views = rotation[copy];
    addresses.insert({views[kX].data, views[kState].data, views[kY].data});
    CHECK(views[kX].stride == 9);
    CHECK(reinterpret_cast<std::uintptr_t>(views[kX].data) % 256 == 2);
    CHECK(views[kAbsent].empty());
    CHECK(bytes_of(device, views[kState]) == first_state);
    CHECK(poisoned(device, views[kY]));
    CHECK(poisoned(device, views[kScratch]));
    CHECK(verify(rotation, copy).passed());
  }
  CHECK(addresses.size() == 21);
  CHECK(bytes_of(device, workload.operands[kState].tensor) == first_state);
  rotation.reset();
  CHECK(poisoned(device, rotation[6][kY]));
  CHECK(bytes_of(device, rotation[6][kState]) == first_state);
}

DEVICE_TEST_CASE("verify catches a write beside any operand", "[harness]") {
  const auto verdict = [&](std::size_t operand, std::int64_t byte) {
    Workload workload = copying(device);
    workload.launch = [&, honest = workload.launch](Views views, Stream stream) {
      honest(views, stream);
      device.fill_bytes({views[operand].row<std::byte>() + byte, DType::u8, 1, 1}, 0xFF);
    };
    return verify(device, workload);
  };
  CHECK(verdict(kY, 30).worst == "the kernel wrote outside y");
  CHECK(verdict(kY, -1).worst == "the kernel wrote outside y");
  CHECK(verdict(kScratch, 7).worst == "the kernel wrote outside scratch");
  CHECK(verdict(kState, 10).worst == "the kernel wrote outside state");
  CHECK_FALSE(verdict(kY, 30).passed());
  CHECK(verdict(kScratch, 6).passed());
}

DEVICE_TEST_CASE("verify fails a kernel that writes nothing", "[harness]") {
  Workload workload = copying(device);
  workload.launch = [](Views, Stream) {};
  CHECK_FALSE(verify(device, workload).passed());
}

TEST_CASE("a cold rotation covers three times the cache, within its caps", "[harness]") {
  constexpr std::int64_t kMiB = 1 << 20;
  CHECK(size_for(50 * kMiB, 8 * kMiB).copies == 19);
  CHECK_FALSE(size_for(50 * kMiB, 8 * kMiB).capped);
  CHECK(size_for(50 * kMiB, 4096).copies == 2048);
  CHECK(size_for(50 * kMiB, 4096).capped);
  CHECK(size_for(768 * kMiB, 8 * kMiB).copies == 128);
  CHECK(size_for(768 * kMiB, 8 * kMiB).capped);
  CHECK(size_for(50 * kMiB, 2200 * kMiB).copies == 2);
  CHECK_FALSE(size_for(50 * kMiB, 2200 * kMiB).capped);
}

}  // namespace nibblebench::test
