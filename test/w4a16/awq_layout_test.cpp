#include <catch2/generators/catch_generators.hpp>
#include <cmath>

#include "nibblebench/harness/verify.hpp"
#include "nibblebench/io/safetensors.hpp"
#include "nibblebench/w4a16/awq/weights.hpp"
#include "nibblebench/w4a16/family.hpp"
#include "support/devices.hpp"
#include "support/input_errors.hpp"
#include "support/tensors.hpp"
#include "support/test_data.hpp"
#include "w4a16/support.hpp"

namespace nibblebench::test {
namespace {

namespace awq = w4a16::awq;

Int4Weights random_weights(Device& device, const w4a16::Problem& problem) {
  return w4a16::make_inputs(device, problem).weights;
}

Tensor dense_of(Device& device, const Int4Weights& weights) {
  return w4a16::dequantize(device, view_of(weights), weights.dtype(), 0, weights.n());
}

/// The reference file's tensors, on a device.
class Reference {
 public:
  explicit Reference(Device& device) : device_(&device), file_(test_data("vectors/awq_v2.safetensors")) {}

  Tensor operator[](std::string_view name) const { return device_->upload(file_.tensor(name)); }
  [[nodiscard]] std::vector<float> values(std::string_view name) const { return values_of(cpu(), file_.tensor(name)); }

  [[nodiscard]] awq::Weights quanto() const {
    return {(*this)["quanto.packed"], (*this)["quanto.s"], (*this)["quanto.sz"]};
  }

  [[nodiscard]] awq::Weights llm_awq() const {
    return {(*this)["llmawq.qweight"], (*this)["llmawq.scales"], (*this)["llmawq.scaled_zeros"],
            static_cast<std::int64_t>(values("llmawq.group_size").at(0))};
  }

  /// Codes that the file has one to a byte, two to a byte.
  [[nodiscard]] Tensor paired_codes(std::string_view name) const {
    const Tensor single = file_.tensor(name);
    const Tensor paired = host_tensor(DType::u8, single.rows, single.cols / 2);
    const auto* codes = single.row<std::uint8_t>();
    for (std::int64_t i = 0; i < paired.size(); ++i) {
      paired.row<std::uint8_t>()[i] = static_cast<std::uint8_t>(codes[2 * i] | codes[2 * i + 1] << 4);
    }
    return device_->upload(paired);
  }

 private:
  Device* device_;
  io::SafetensorsFile file_;
};

void check_equal(Device& device, const awq::Weights& got, const awq::Weights& expected) {
  CHECK(bytes_of(device, got.qweight) == bytes_of(device, expected.qweight));
  CHECK(values_of(device, got.scales) == values_of(device, expected.scales));
  CHECK(values_of(device, got.scaled_zeros) == values_of(device, expected.scaled_zeros));
  CHECK(got.group == expected.group);
}

/// The largest difference in any row, over the largest expected magnitude in that row.
double relative_error(const std::vector<float>& got, const std::vector<float>& expected, std::size_t cols) {
  REQUIRE(got.size() == expected.size());
  double worst = 0;
  for (std::size_t first = 0; first < got.size(); first += cols) {
    double largest = 0;
    for (std::size_t i = first; i < first + cols; ++i) largest = std::max<double>(largest, std::abs(expected[i]));
    for (std::size_t i = first; i < first + cols; ++i) {
      const double error = std::abs(got[i] - expected[i]) / largest;
      worst = std::isnan(error) ? INFINITY : std::max(worst, error);
    }
  }
  return worst;
}

std::vector<float> product(Device& device, const w4a16::Variant& variant, const w4a16::Inputs& inputs,
                           const Config& config) {
  const Rotation rotation(device, w4a16::make_workload(device, variant, w4a16::problem_of(inputs), inputs, config));
  CHECK(verify(rotation).passed());
  return values_of(device, rotation[0][kYOperand]);
}

}  // namespace

DEVICE_TEST_CASE("the AWQ V2 packer puts every code where the layout says", "[w4a16][awq]") {
  const Int4Weights weights = random_weights(device, {.k = 192, .n = 12, .group = 64});
  const Tensor qweight = device.download(awq::pack(device, view_of(weights)).qweight);
  const Tensor codes = device.download(weights.codes);
  REQUIRE(describe(qweight) == "i16 [3, 192]");
  int misplaced = 0;
  for (int n = 0; n < 12; ++n) {
    for (int k = 0; k < 192; ++k) {
      const int t = 256 * (k / 64) + 64 * (n % 4) + 32 * (k / 32 % 2) + 4 * (k % 8) + k % 32 / 8;
      const int packed = (qweight.row<std::uint16_t>(n / 4)[t / 4] >> (4 * (t % 4))) & 15;
      misplaced += packed == ((codes.row<std::uint8_t>(n)[k / 2] >> (4 * (k % 2))) & 15) ? 0 : 1;
    }
  }
  CHECK(misplaced == 0);
}

DEVICE_TEST_CASE("AWQ V2 weights come back as they were packed, padded or not", "[w4a16][awq]") {
  const auto [group, groups, padded_groups] =
      GENERATE(table<int, int, int>({{32, 10, 32}, {64, 5, 16}, {128, 3, 8}, {256, 2, 8}, {-1, 1, 8}}));
  const DType dtype = GENERATE(DType::f16, DType::bf16);
  const awq::Padding padding = GENERATE(awq::Padding::none, awq::Padding::llm_awq);
  const Int4Weights weights = random_weights(device, {.k = 320, .n = 20, .dtype = dtype, .group = group});
  const awq::Weights packed = awq::pack(device, view_of(weights), padding);
  REQUIRE(packed.scales.rows == (padding == awq::Padding::none ? groups : padded_groups));
  for (const Tensor& tensor : {packed.scales, packed.scaled_zeros}) {
    const ConstView pad = tensor.slice_rows(groups, tensor.rows - groups);
    CHECK(bytes_of(device, pad) == std::vector<std::uint8_t>(pad.bytes()));
  }
  const Int4Weights back = awq::unpack(device, packed);
  CHECK(bytes_of(device, back.codes) == bytes_of(device, weights.codes));
  CHECK(values_of(device, dense_of(device, back)) == values_of(device, dense_of(device, weights)));
}

TEST_CASE("AWQ V2 stores an integer zero as a rounded shift", "[w4a16][awq]") {
  const ZeroPoint zero_point = GENERATE(ZeroPoint::integer, ZeroPoint::symmetric);
  const Int4Weights weights = random_weights(cpu(), {.k = 128, .n = 4, .zero_point = zero_point});
  const awq::Weights packed = awq::pack(cpu(), view_of(weights));
  for (int n = 0; n < 4; ++n) {
    const float zero = offset_at(view_of(weights), n, 0);
    CHECK(load(packed.scaled_zeros, 0, n) == -round_to(DType::f16, zero * load(weights.scales, n, 0)));
  }
}

TEST_CASE("what AWQ V2 cannot hold is rejected with its cause", "[w4a16][awq]") {
  const auto pack = [](const w4a16::Problem& problem) {
    return awq::pack(cpu(), view_of(random_weights(cpu(), problem)));
  };
  CHECK_REJECTED(pack({.k = 96, .n = 4, .group = 32}), "K=96");
  CHECK_REJECTED(pack({.k = 128, .n = 6}), "N=6");
  CHECK_REJECTED(pack({.k = 256, .n = 4, .actorder = true}), "activation order");

  const awq::Weights good = pack({.k = 256, .n = 8});
  const Tensor three_groups = host_tensor(DType::f16, 3, 8);
  CHECK_REJECTED(awq::unpack(cpu(), {good.qweight, three_groups, three_groups}), "scales");
  CHECK_REJECTED(awq::unpack(cpu(), {good.qweight, good.scales, three_groups}), "scaled_zeros");
  CHECK_REJECTED(awq::unpack(cpu(), {host_tensor(DType::i32, 2, 256), good.scales, good.scaled_zeros}), "qweight");
  CHECK_REJECTED(awq::unpack(cpu(), {good.qweight, good.scales, good.scaled_zeros, 0}), "group");
}

DEVICE_TEST_CASE("AWQ V2 codes are packed as the reference packers do", "[w4a16][awq]") {
  const Reference reference(device);
  Int4Weights weights = random_weights(device, {.k = 128, .n = 8});
  weights.codes = reference.paired_codes("pack.q");
  awq::Weights packed = awq::pack(device, view_of(weights));
  CHECK(bytes_of(device, packed.qweight) == bytes_of(device, reference["pack.packed"]));
  packed.qweight = reference["pack.packed"];
  CHECK(bytes_of(device, awq::unpack(device, packed).codes) == bytes_of(device, weights.codes));
}

DEVICE_TEST_CASE("quantizing and packing gives optimum-quanto's tensors", "[w4a16][awq]") {
  const Reference reference(device);
  check_equal(device, awq::pack(device, view_of(w4a16::quantize(device, reference["w"], DType::f16, 128))),
              reference.quanto());

  const Int4Weights weights = awq::unpack(device, reference.quanto());
  CHECK(bytes_of(device, weights.codes) == bytes_of(device, reference.paired_codes("quanto.q")));
  const Tensor codes = device.download(weights.codes);
  const Tensor scales = device.download(weights.scales);
  const Tensor shifts = device.download(weights.offsets);
  const Int4View host{.k = weights.k, .codes = codes, .scales = scales, .offsets = shifts};
  const Tensor rounded_twice = tabulate(cpu(), DType::f16, host.n(), host.k, [&](std::int64_t n, std::int64_t k) {
    const float scaled = static_cast<float>(code_at(host, n, k)) * load(scales, n, k / 128);
    return round_to(DType::f16, scaled) + load(shifts, n, k / 128);
  });
  CHECK(values_of(cpu(), rounded_twice) == reference.values("quanto.dequant"));
}

DEVICE_TEST_CASE("llm-awq's padded tensors give its weights, and are written back alike", "[w4a16][awq]") {
  const Reference reference(device);
  Int4Weights weights = awq::unpack(device, reference.llm_awq());
  check_equal(device, awq::pack(device, view_of(weights), awq::Padding::llm_awq), reference.llm_awq());

  // The file's weights come from integer zeros, which the rounded shifts still identify.
  const Tensor scales = device.download(weights.scales);
  const Tensor shifts = device.download(weights.offsets);
  weights.zero_point = ZeroPoint::integer;
  weights.offsets = tabulate(device, DType::f16, scales.rows, scales.cols, [&](std::int64_t n, std::int64_t group) {
    return std::rint(-load(shifts, n, group) / load(scales, n, group));
  });
  CHECK(values_of(device, dense_of(device, weights)) == reference.values("llmawq.fake_quant"));
  check_equal(device, awq::pack(device, view_of(weights), awq::Padding::llm_awq), reference.llm_awq());
}

DEVICE_TEST_CASE("the AWQ V2 reference layer gives its weights and outputs on every variant", "[w4a16][awq]") {
  // The reference rounds q·s before it adds the shift, and kernels round once.
  constexpr double kTolerance = 2e-3;
  const Reference reference(device);
  const Int4Weights weights = awq::unpack(device, reference.quanto());
  const Tensor x = reference["x"];
  const std::vector<float> y = reference.values("quanto.y_exact");
  const Tensor identity =
      tabulate(device, DType::f16, weights.k, weights.k, [](auto row, auto col) { return row == col ? 1.0F : 0.0F; });
  const Tensor dense = device.download(dense_of(device, weights));
  const Tensor transposed =
      tabulate(cpu(), DType::f16, dense.cols, dense.rows, [&](auto k, auto n) { return load(dense, n, k); });
  CHECK(relative_error(values_of(cpu(), dense), reference.values("quanto.dequant"), weights.k) <= kTolerance);

  int ran = 0;
  for (const w4a16::Variant& variant : w4a16::variants()) {
    if (variant.device != device.info().kind) continue;
    CAPTURE(variant.name);
    CHECK(product(device, variant, {identity, weights}, {}) == values_of(cpu(), transposed));
    for (std::int64_t m = 1; m <= x.rows; ++m) {
      const w4a16::Inputs inputs{{x.slice_rows(0, m), x.owner}, weights};
      const std::vector<float> expected(y.begin(), y.begin() + m * weights.n());
      std::vector<Config> configs = variant.legal_configs(device.info(), w4a16::problem_of(inputs));
      configs.emplace_back();
      for (const Config& config : configs) {
        CAPTURE(m, config);
        CHECK(relative_error(product(device, variant, inputs, config), expected, weights.n()) <= kTolerance);
      }
    }
    ++ran;
  }
  CHECK(ran > 0);
}

}  // namespace nibblebench::test
