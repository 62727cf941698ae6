// Small problems that reach every kernel of unpack and rmsnorm_quant.
#include "nibblebench/rmsnorm_quant/family.hpp"
#include "nibblebench/unpack/family.hpp"
#include "sanitize/apart.hpp"

namespace nibblebench::test {
namespace {

/// Long enough for the largest cluster, short enough for one block to hold, and no whole number of warps.
constexpr std::int64_t kRowBytes = 16384 - 48;

void check_norms(Device& device, const rmsnorm_quant::Problem& problem, Placement placement) {
  for (const Contender& contender :
       contenders_of(device, rmsnorm_quant::variants(), problem, make_inputs(device, problem))) {
    check_apart(device, contender, {}, placement);
    if (placement.offset > 0) continue;
    for (const Config& config : contender.configs) check_apart(device, contender, config);
  }
}

void check_norms(Device& device, DType quant) {
  for (const DType dtype : {DType::f32, DType::f16, DType::bf16}) {
    for (const bool residual : {false, true}) {
      check_norms(device, {2, kRowBytes / size_of(dtype), dtype, residual, quant}, {});
    }
    check_norms(device, {7, 769, dtype, true, quant}, kMisaligned);
  }
}

}  // namespace

DEVICE_TEST_CASE("unpack keeps to its memory", "[sanitize][unpack]") {
  Device& part = small(device);
  for (const unpack::Problem& problem :
       {unpack::Problem{4, 3, 4112}, {2, 3, 4112}, {4, 3, 65}, {2, 1, 1}, {2, 2, 23}}) {
    for (const Contender& contender : contenders_of(part, unpack::variants(), problem, make_inputs(part, problem))) {
      for (const Placement placement : {Placement{}, kMisaligned}) check_apart(part, contender, {}, placement);
    }
  }
}

// The portable path only leaves out the configs with clusters.
DEVICE_TEST_CASE("RMSNorm to int8 keeps to its memory", "[sanitize][rmsnorm_quant]") {
  check_norms(small(device), DType::i8);
}

DEVICE_TEST_CASE("RMSNorm to fp8 keeps to its memory", "[sanitize][rmsnorm_quant]") {
  check_norms(small(device), DType::e4m3);
}

}  // namespace nibblebench::test
