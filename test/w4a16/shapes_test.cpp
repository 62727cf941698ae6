#include <algorithm>
#include <array>
#include <random>

#include "support/input_errors.hpp"
#include "w4a16/support.hpp"

namespace nibblebench::test {
namespace {

using w4a16::Inputs;
using w4a16::Problem;

void check_problem(Device& device, const Problem& problem, Configs which = Configs::all) {
  check_variants(device, make_inputs(device, problem), which);
}

// The same values as a slice of a wider matrix whose other elements are NaN.
Tensor among_nans(Device& device, ConstView values, std::int64_t stride, std::int64_t offset) {
  const Tensor whole = device.allocate(values.dtype, 1, offset + (values.rows - 1) * stride + values.cols + 64);
  device.fill_bytes(whole, 0xff);
  const View slice{whole.slice_cols(offset, 1).data, values.dtype, values.rows, values.cols, stride};
  device.copy(slice, values);
  return {slice, whole.owner};
}

}  // namespace

PATH_TEST_CASE("w4a16 is right on its awkward problems, in every config", "[w4a16]") {
  for (const Problem& problem : w4a16::awkward_problems()) check_problem(device, problem);
}

PATH_TEST_CASE("w4a16 is right in every format", "[w4a16]") {
  for (const DType dtype : {DType::f16, DType::bf16}) {
    for (const std::int64_t group : {32, 64, 128, 256, 512, -1}) {
      for (const ZeroPoint zero_point : {ZeroPoint::shift, ZeroPoint::integer, ZeroPoint::symmetric}) {
        for (const std::int64_t m : {1, 13, 40}) {
          check_problem(device, {m, 512, 128, dtype, group, zero_point}, Configs::chosen);
        }
      }
    }
  }
}

PATH_TEST_CASE("w4a16 runs the uneven layers of real models", "[w4a16]") {
  check_problem(device, {2, 4544, 4672, DType::f16, 64}, Configs::chosen);
  for (const std::int64_t m : {1, 20}) {
    check_problem(device, {m, 7392, 256, DType::bf16, 32});
    check_problem(device, {m, 2752, 256});
    check_problem(device, {m, 232, 464});
  }
  CHECK(work(Problem{3, 232, 464}).flops == 2.0 * 3 * 232 * 464);
}

PATH_TEST_CASE("w4a16 reads nothing past a short K, however it is split", "[w4a16]") {
  for (const std::int64_t k : {128, 384}) {
    for (const std::int64_t m : {1, 24}) {
      Inputs inputs = make_inputs(device, Problem{m, k, 256});
      inputs.x = among_nans(device, inputs.x, k + 4096, 0);
      check_variants(device, inputs);
    }
  }
}

PATH_TEST_CASE("w4a16 is right around every tile edge", "[w4a16]") {
  for (const std::int64_t edge : {2, 4, 8, 16, 32, 48, 64, 96, 128, 192, 256, 512, 1024}) {
    for (const std::int64_t m : {edge - 1, edge, edge + 1}) {
      check_problem(device, {m, 384, 256}, m > edge ? Configs::all : Configs::chosen);
    }
  }
}

PATH_TEST_CASE("w4a16 with no tokens succeeds and launches nothing", "[w4a16]") {
  for_each_workload(device, make_inputs(device, Problem{0, 256, 256}), Configs::all, [&](const Workload& workload) {
    const Rotation rotation(device, workload);
    CHECK(rotation[0][kYOperand].data == nullptr);  // so a launch would fault
    CHECK_NOTHROW(workload.launch(rotation[0], device.stream()));
    CHECK_NOTHROW(device.synchronize());
  });
}

PATH_TEST_CASE("w4a16 hits no grid limit at a million tokens", "[w4a16]") {
  check_problem(device, {1048577, 64, 64}, Configs::chosen);
  if (device.info().kind == DeviceKind::cuda) check_problem(device, {1048577, 128, 256}, Configs::chosen);
}

PATH_TEST_CASE("w4a16 honours row strides", "[w4a16]") {
  for (const std::int64_t m : {2, 70}) {
    Inputs inputs = make_inputs(device, Problem{m, 512, 256});
    inputs.x = among_nans(device, inputs.x, 576, 0);
    for_each_workload(device, inputs, Configs::all, [&](Workload workload) {
      workload.operands[kYOperand].tensor.stride = 256 + 24;
      CHECK(verify(device, workload).passed());
    });
  }
}

PATH_TEST_CASE("w4a16 takes a pointer that is off by one element, or names it", "[w4a16]") {
  for (const std::int64_t m : {1, 3, 200}) {
    const Inputs inputs = make_inputs(device, Problem{.m = m, .k = 256, .n = 256, .bias = true});
    const w4a16::PackedWeights packed = w4a16::pack(device, view_of(inputs.weights));
    const auto product = [&](const w4a16::Arguments& given) {
      w4a16::Arguments arguments = given;
      const auto bytes = static_cast<std::int64_t>(workspace_bytes(device.info(), packed.layout, arguments.x));
      const Tensor workspace = device.allocate(DType::u8, 1, bytes);
      arguments.workspace = workspace;
      gemm(device.info(), packed.layout, arguments, device.stream());
      return bytes_of(device, arguments.y);
    };
    const Tensor y = device.allocate(DType::f16, m, 256);
    const std::vector<std::uint8_t> aligned = product({inputs.x, packed.data, inputs.bias, y});
    CHECK((product({among_nans(device, inputs.x, 257, 1), packed.data, inputs.bias, y}) == aligned));
    CHECK((product({inputs.x, packed.data, among_nans(device, inputs.bias, 256, 1), y}) == aligned));
    const Tensor odd_y = among_nans(device, y, 259, 1);
    device.fill_bytes(odd_y, 0xff);
    CHECK((product({inputs.x, packed.data, inputs.bias, odd_y}) == aligned));
    CHECK_REJECTED(product({inputs.x, among_nans(device, packed.data, packed.data.cols, 1), inputs.bias, y}),
                   "weights must be aligned");
  }
}

FAR_ROWS_TEST_CASE("w4a16 indexes past 2^31 elements", "[w4a16]") {
  constexpr std::int64_t kStride = std::int64_t{1} << 31;
  const Inputs inputs = make_inputs(device, Problem{2, 256, 256});
  // Only the two rows are ever touched, so on a CPU the gap costs no memory.
  const Tensor memory = device.allocate(DType::f16, 1, kStride + 512);
  const View x{memory.data, DType::f16, 2, 256, kStride};
  const View y{memory.slice_cols(256, 1).data, DType::f16, 2, 256, kStride};
  device.copy(x, inputs.x);
  for_each_workload(device, inputs, Configs::all, [&](const Workload& workload) {
    const Rotation rotation(device, workload);
    std::vector<View> views(rotation[0].begin(), rotation[0].end());
    views[kXOperand] = x;
    views[kYOperand] = y;
    device.fill_bytes(y, 0xff);
    workload.launch(views, device.stream());
    CHECK(workload.check(views).passed());
  });
}

PATH_TEST_CASE("w4a16 is right on random problems", "[w4a16]") {
  std::mt19937_64 random(7);  // NOLINT(cert-msc32-c,cert-msc51-cpp): seeded on purpose
  const auto below = [&](std::int64_t limit) { return static_cast<std::int64_t>(random() % limit); };
  constexpr std::array<std::int64_t, 6> kGroups{32, 64, 96, 128, 256, kPerChannel};
  for (int trial = 0; trial < 60; ++trial) {
    const Problem problem{.m = 1 + below(2 << below(8)),
                          .k = 1 + below(1500),
                          .n = 1 + below(400),
                          .dtype = below(2) == 0 ? DType::f16 : DType::bf16,
                          .group = kGroups.at(below(kGroups.size())),
                          .zero_point = static_cast<ZeroPoint>(below(3)),
                          .actorder = below(4) == 0,
                          .bias = below(2) == 0};
    Inputs inputs = make_inputs(device, problem, trial);
    const std::int64_t stride = round_up(problem.k + below(20), below(2) == 0 ? 1 : 8);
    inputs.x = among_nans(device, inputs.x, stride, below(3) * 4);
    check_variants(device, inputs, trial % 4 == 0 ? Configs::all : Configs::chosen);
  }
}

TEST_CASE("w4a16 is right where it copies rows of x that straddle cache lines", "[w4a16][cuda]") {
  for (const std::int64_t m : {64, 100, 300}) check_problem(gpu(), {m, 4088, 1100});
}

TEST_CASE("w4a16 agrees with cuBLAS on large layers", "[w4a16][cuda]") {
  for (Device* device : {&gpu(), &portable_gpu()}) {
    for (const std::int64_t m : {1, 16, 48, 128, 1100}) {
      check_problem(*device, {m, 4096, 11008}, m == 1100 ? Configs::all : Configs::chosen);
      check_problem(*device, {m, 14336, 4096, DType::bf16, 64, ZeroPoint::integer, true, true}, Configs::chosen);
    }
  }
}

}  // namespace nibblebench::test
