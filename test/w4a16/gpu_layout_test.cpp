// The GPU's packing and config choice, which need no GPU; and on one, the kernels that the rule seldom picks.
#include <algorithm>
#include <cmath>
#include <cstring>

#include "nibblebench/w4a16/cuda/gemm.hpp"
#include "w4a16/support.hpp"

namespace nibblebench::test {
namespace {

using namespace w4a16::cuda;
using w4a16::Problem;

// One weight, read back as a lane of the kernels would decode it.
float decoded(const std::vector<std::uint8_t>& packed, const w4a16::Layout& layout, int n, int k) {
  const auto word_at = [&](std::int64_t offset) {
    std::uint32_t word = 0;
    std::memcpy(&word, &packed.at(offset), sizeof word);
    return word;
  };
  const auto value_of = [&](std::uint32_t bits) {
    const auto half = static_cast<std::uint16_t>(bits);
    return layout.dtype == DType::f16 ? float_from_f16(half) : float_from_bf16(half);
  };
  const std::int64_t block = blocks_of(layout).offset(n / 64, k / 128);
  const int strip = n % 64 / 16;
  const int g = n % 16 / 2;
  const int set = k % 128 * scale_sets_of(layout) / 128;
  const std::uint32_t word = word_at(block + strip * kStripBytes + piece_offset(g, k % 128 / 16) + k % 8 / 2 * 4);
  const std::uint32_t scales = word_at(block + kCodeBytes + set * kScaleSetBytes + scale_offset(strip, g) + n % 2 * 4);
  const std::uint32_t half = std::rotr(word, k % 16 / 8 * 8) >> (k % 2 * 16);
  if (layout.prescale >= 0) {
    const float subnormal = value_of(half & 15U << (first_nibble_bit(layout.dtype) + n % 2 * 4));
    const float weight = round_to(layout.dtype, std::fma(subnormal, value_of(scales), value_of(scales >> 16)));
    return std::ldexp(weight, layout.prescale);
  }
  const auto code = static_cast<float>(half >> (n % 2 * 4) & 15);
  const float offset = value_of(scales >> 16);
  return round_to(layout.dtype, layout.zero_point == ZeroPoint::shift ? std::fma(code, value_of(scales), offset)
                                                                      : (code - offset) * value_of(scales));
}

int misplaced_weights(const Int4View& weights, int prescale) {
  w4a16::Layout layout{DeviceKind::cuda, weights.dtype(), weights.k, weights.n(), weights.group, weights.zero_point};
  layout.prescale = prescale;
  const Blocks blocks = blocks_of(layout);
  std::vector<std::uint8_t> packed(blocks.bytes());
  const PackPiece pack{weights, blocks, scale_sets_of(layout), prescale, packed.data()};
  for (int pair = 0; pair < blocks.channel_blocks * 32; ++pair) {
    for (int slice = 0; slice < blocks.steps * 8; ++slice) pack(pair, slice);
  }
  int wrong = 0;
  for (int n = 0; n < weights.n(); ++n) {
    for (int k = 0; k < weights.k; ++k) {
      wrong += decoded(packed, layout, n, k) == round_to(layout.dtype, weight_at(weights, n, k)) ? 0 : 1;
    }
  }
  return wrong;
}

Int4Weights with_scales(DType dtype, float small, float large) {
  Int4Weights weights = make_inputs(cpu(), Problem{1, 256, 4, dtype, 128, ZeroPoint::symmetric}).weights;
  weights.scales = tabulate(cpu(), dtype, 4, 2, [&](auto /*n*/, auto group) { return group == 0 ? small : large; });
  return weights;
}

}  // namespace

TEST_CASE("the GPU layout holds every weight where its lane decodes it", "[w4a16]") {
  for (const DType dtype : {DType::f16, DType::bf16}) {
    for (const std::int64_t group : {32, 64, 96, 128, 256, -1}) {
      for (const ZeroPoint zero_point : {ZeroPoint::shift, ZeroPoint::integer, ZeroPoint::symmetric}) {
        const Int4Weights weights = make_inputs(cpu(), Problem{1, 333, 71, dtype, group, zero_point}).weights;
        CHECK(misplaced_weights(view_of(weights), -1) == 0);
        if (zero_point == ZeroPoint::integer) continue;
        REQUIRE(find_prescale(cpu(), view_of(weights)) == 0);
        CHECK(misplaced_weights(view_of(weights), 0) == 0);
      }
    }
  }
}

TEST_CASE("weights are prescaled only where that is exact", "[w4a16]") {
  const float small = 0x1.004p-10F;  // its last bit is 2⁻²⁰
  CHECK(find_prescale(cpu(), view_of(with_scales(DType::f16, small, 0.49F))) == 4);
  CHECK(misplaced_weights(view_of(with_scales(DType::f16, small, 0.49F)), 4) == 0);
  CHECK(find_prescale(cpu(), view_of(with_scales(DType::f16, small, 0.5F))) == -1);
  CHECK(find_prescale(cpu(), view_of(with_scales(DType::f16, 0, -0.5F))) == 5);
  CHECK(find_prescale(cpu(), view_of(with_scales(DType::bf16, 0x1p-20F, 1))) == 6);
  CHECK(misplaced_weights(view_of(with_scales(DType::bf16, 0x1p-20F, 1)), 6) == 0);
  CHECK(find_prescale(cpu(), view_of(with_scales(DType::bf16, 1, 32))) == -1);
  CHECK(find_prescale(cpu(), view_of(with_scales(DType::f16, small, NAN))) == -1);
}

TEST_CASE("every Hopper kernel is right on layers with more tiles than SMs, and with fewer", "[w4a16][cuda]") {
  Device& device = gpu();
  if (!device.info().use_hopper()) SKIP("needs a Hopper GPU");
  const auto variant = std::ranges::find(w4a16::variants(), DeviceKind::cuda, &w4a16::Variant::device);
  for (const int tokens : pipeline::kWgmmaWidths) {
    // An odd N leaves the stores to the threads, and an even one to the copy engine. On the last layer many SMs share
    // each tile.
    for (const Problem& problem : {Problem{.m = 2 * tokens + 3, .k = 1100, .n = 13001, .bias = true},
                                   Problem{3 * tokens - 1, 1152, 19000, DType::bf16, 128, ZeroPoint::integer},
                                   Problem{tokens - 3, 8200, 1100, DType::f16, 64}}) {
      const w4a16::Inputs inputs = make_inputs(device, problem);
      const w4a16::Layout layout{DeviceKind::cuda, problem.dtype, problem.k,
                                 problem.n,        problem.group, problem.zero_point};
      int checked = 0;
      for (const char* tiling : {"persistent-64", "persistent-128", "persistent-192", "balanced-128", "balanced-192",
                                 "balanced-256", "wgmma-128", "wgmma-256"}) {
        for (const char* stages : {"-stages2", "-stages3", "-stages3-direct"}) {
          const Config config = std::string(tiling) + "x" + std::to_string(tokens) + stages;
          const auto parsed = pipeline::parse_tiling(config);
          if (!parsed || !is_legal(*parsed, task_of(device.info(), layout, problem.m))) continue;
          INFO(params(problem).text() << " " << config);
          CHECK(verify(device, make_workload(device, *variant, problem, inputs, config)).passed());
          ++checked;
        }
      }
      CHECK(checked >= 3);
    }
  }
}

}  // namespace nibblebench::test
