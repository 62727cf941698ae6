#include <random>
#include <string>

#include "nibblebench/harness/verify.hpp"
#include "nibblebench/io/safetensors.hpp"
#include "nibblebench/unpack/family.hpp"
#include "support/devices.hpp"
#include "support/input_errors.hpp"
#include "support/placement.hpp"
#include "support/simd_targets.hpp"
#include "support/tensors.hpp"
#include "support/test_data.hpp"

namespace nibblebench::unpack {
namespace {

using test::bytes_of;
using test::Placement;
using Bytes = std::vector<std::uint8_t>;

Tensor matrix(Device& device, std::int64_t rows, const Bytes& bytes) {
  return device.upload({bytes.data(), DType::u8, rows, std::ssize(bytes) / rows});
}

Tensor unpacked(Device& device, ConstView packed, int bits) {
  Tensor values = device.allocate(DType::u8, packed.rows * 8 / bits, packed.cols);
  unpack(device.info(), packed, bits, values, device.stream());
  return values;
}

void verify_variants(Device& device, const Problem& problem, Placement packed = {}, Placement values = {}) {
  const Inputs inputs{test::placed(device, make_inputs(device, problem).packed, packed)};
  for (const Variant& variant : variants()) {
    if (variant.device != device.info().kind) continue;
    Workload workload = make_workload(device, variant, problem, inputs);
    workload.operands[kValues].tensor = test::placed(device, workload.operands[kValues].tensor, values);
    const Check check = verify(device, workload);
    INFO(variant.name << " " << params(problem).text() << ": " << check.worst);
    CAPTURE(packed.offset, packed.gap, values.offset, values.gap);
    CHECK(check.passed());
  }
}

}  // namespace

DEVICE_TEST_CASE("packing stacks rows in a byte, and unpacking concatenates the planes", "[unpack]") {
  const Tensor nibbles = pack(device, matrix(device, 3, {1, 2, 3, 4, 5, 0xF6}), 4);
  CHECK(bytes_of(device, nibbles) == Bytes{0x51, 0x62, 0x03, 0x04});
  CHECK(bytes_of(device, unpacked(device, nibbles, 4)) == Bytes{1, 2, 3, 4, 5, 6, 0, 0});
  const Tensor crumbs = pack(device, matrix(device, 5, {1, 2, 3, 0, 2}), 2);
  CHECK(bytes_of(device, crumbs) == Bytes{0b00101101, 0b00000010});
  CHECK(bytes_of(device, unpacked(device, crumbs, 2)) == Bytes{1, 2, 3, 0, 2, 0, 0, 0});
}

DEVICE_TEST_CASE("packing and unpacking match optimum-quanto", "[unpack]") {
  const io::SafetensorsFile file(test::test_data("vectors/quanto_pack.safetensors"));
  const auto read = [&](const std::string& name) {
    const Tensor host = file.tensor(name);
    const std::int64_t rows = file.shape(name).front();
    return device.upload({host.data, DType::u8, rows, host.size() / rows});
  };
  for (const int bits : {2, 4}) {
    for (const std::string shape : {"12", "1x8", "5x3", "7x10", "16x64", "allbytes"}) {
      const std::string name = "b" + std::to_string(bits) + "_" + shape;
      INFO(name);
      const Tensor packed = read(name + ".packed");
      CHECK(bytes_of(device, unpacked(device, packed, bits)) == bytes_of(device, read(name + ".unpacked")));
      if (shape == "allbytes") continue;
      CHECK(bytes_of(device, pack(device, read(name + ".values"), bits)) == bytes_of(device, packed));
    }
  }
}

DEVICE_TEST_CASE("every unpack variant is right at awkward sizes", "[unpack]") {
  for (const Problem& problem : awkward_problems()) verify_variants(device, problem);
  verify_variants(device, {4, 0, 5});
  verify_variants(device, {4, 2, 512}, {.gap = 64}, {.gap = 64});
  verify_variants(device, {2, 70000, 16}, {.gap = 16});  // more rows than a grid has
}

DEVICE_TEST_CASE("unpack takes random sizes, strides and alignments", "[unpack]") {
  std::mt19937 random(3);
  const auto below = [&](int limit) { return static_cast<int>(random() % limit); };
  for (int trial = 0; trial < 100; ++trial) {
    const Problem problem{below(2) == 0 ? 2 : 4, 1 + below(5), 1 + below(700)};
    verify_variants(device, problem, {below(17), below(2) * below(40)}, {below(65), below(2) * below(40)});
  }
}

TEST_CASE("unpack is right on every SIMD target, in the cache and past it", "[unpack][cpu]") {
  test::for_each_simd_target([] {
    verify_variants(test::cpu(), {4, 3, 1000}, {1, 3}, {5, 7});
    verify_variants(test::cpu(), {2, 3, 400001}, {.offset = 1}, {.offset = 3});
  });
}

DEVICE_TEST_CASE("the unpack check finds any one wrong byte", "[unpack]") {
  const Tensor packed = make_inputs(device, {2, 3, 4100}).packed;
  const Tensor right = unpacked(device, packed, 2);
  CHECK(check_values(device, packed, 2, right).error == 0);
  for (const auto& [row, col] : {std::pair{0, 0}, {5, 2047}, {5, 2048}, {11, 4099}}) {
    const Tensor wrong = device.download(right);
    wrong.row<std::uint8_t>(row)[col] ^= 1;
    const Check check = check_values(device, packed, 2, device.upload(wrong));
    CHECK_FALSE(check.passed());
    CHECK(check.worst.starts_with("y[" + std::to_string(row) + ", " + std::to_string(col) + "]"));
  }
}

DEVICE_TEST_CASE("a recorded unpack sees new input, and overlapped launches keep their order", "[unpack]") {
  const Problem problem{4, 64, 4096};
  const Inputs inputs = make_inputs(device, problem);
  Stream stream = device.stream();
  stream.overlap = device.info().use_hopper();
  for (const Variant& variant : variants()) {
    if (variant.device != device.info().kind) continue;
    const Rotation rotation(device, make_workload(device, variant, problem, inputs));
    const Step replay = device.record([&] { rotation.workload().launch(rotation[0], stream); });
    for (const int seed : {7, 8}) {
      device.fill_random(inputs.packed, seed, {});
      replay();
      CHECK(rotation.workload().check(rotation[0]).passed());
    }
  }
}

TEST_CASE("unpack names what is wrong with its arguments", "[unpack]") {
  Device& device = test::cpu();
  const Tensor packed = host_tensor(DType::u8, 2, 8);
  CHECK_REJECTED(unpack(device.info(), packed, 3, packed, {}), "2 or 4 bits, not 3");
  CHECK_REJECTED(unpack(device.info(), packed, 4, host_tensor(DType::u8, 3, 8), {}), "must be u8 [4, 8]");
  CHECK_REJECTED(pack(device, host_tensor(DType::f16, 2, 8), 4), "values is f16");
  CHECK_REJECTED(make_inputs(device, {4, 2, 9}, {packed}), "packed is u8 [2, 8]");
  CHECK_REJECTED(validate({4, 1 << 30, 1 << 30}), "at most 2^40 bytes");
}

FAR_ROWS_TEST_CASE("unpack reaches rows that are 2^31 bytes apart", "[unpack]") {
  verify_variants(device, {4, 2, 64}, {.gap = 1LL << 31});
  const Tensor packed = make_inputs(device, {4, 1, 64}).packed;
  const Tensor values = test::placed(device, shape_only(DType::u8, 2, 64), {.gap = 1LL << 31});
  unpack(device.info(), packed, 4, values, device.stream());
  CHECK(check_values(device, packed, 4, values).passed());
}

DEVICE_TEST_CASE("unpack writes more than 2^31 bytes", "[unpack][.][large]") {
  verify_variants(device, {2, 1, (1 << 29) + 1});
}

}  // namespace nibblebench::unpack
