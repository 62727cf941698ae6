#include "nibblebench/rmsnorm_quant/cpu/stores.hpp"

#include <array>

#include "nibblebench/rmsnorm_quant/backends.hpp"
#include "rmsnorm_quant/run.hpp"
#include "support/devices.hpp"
#include "support/simd_targets.hpp"

namespace nibblebench::rmsnorm_quant::cpu {
namespace {

using enum DType;

constexpr std::int64_t kLine = 64;

/// A digest of the codes, and of a line that follows each row and is not to be written.
std::uint64_t codes_of(const Problem& problem, Semantics semantics, Stores stores) {
  Device& device = test::cpu();
  const std::int64_t tokens = problem.tokens;
  const std::int64_t hidden = problem.hidden;
  const Tensor x = device.random(problem.dtype, tokens, hidden, 4);
  const Tensor residual = problem.residual ? device.random(problem.dtype, tokens, hidden, 5) : Tensor();
  const Tensor weight = device.random(problem.dtype, 1, hidden, 6);
  const Tensor q = device.allocate(problem.quant, tokens, hidden + kLine);
  const Tensor scale = device.allocate(f32, tokens, 1);
  const Tensor y = device.allocate(problem.dtype, tokens, hidden);
  const Tensor peak = device.allocate(f32, 1, 1);
  device.fill_bytes(q, 0x7f);

  const Arguments arguments{
      .x = x, .residual = residual, .weight = weight, .q = q.slice_cols(0, hidden), .scale = scale};
  if (semantics == Semantics::fused) {
    fused(arguments, stores, device.stream());
  } else {
    unfused(arguments, {y, peak}, stores, device.stream());
  }
  return device.digest(q);
}

}  // namespace

TEST_CASE("codes that go past the cache are the same on every SIMD target", "[rmsnorm_quant][cpu]") {
  constexpr std::array kTypes{f32, bf16, f16};
  for (const std::int64_t hidden : {kLine, 67 * kLine}) {
    for (int kind = 0; kind < 12; ++kind) {
      const Problem problem{9, hidden, kTypes[kind % 3], kind / 3 % 2 == 1, kind < 6 ? i8 : e4m3};
      for (const Semantics semantics : {Semantics::fused, Semantics::unfused}) {
        CAPTURE(params(problem).text(), semantics);
        const std::uint64_t cached = codes_of(problem, semantics, Stores::cached);
        test::for_each_simd_target([&] { CHECK(codes_of(problem, semantics, Stores::past_cache) == cached); });
      }
    }
  }
}

TEST_CASE("only many codes in whole cache lines go past the cache", "[rmsnorm_quant][cpu]") {
  const Tensor q = test::cpu().allocate(i8, 512, 4096);
  const View uneven_stride{q.data, i8, 500, 4096, 4096 + kLine / 2};
  CHECK(stores_for(q, 2) == Stores::past_cache);
  CHECK(stores_for(q.slice_cols(kLine, 3072), 2) == Stores::past_cache);

  CHECK(stores_for(q, 16) == Stores::cached);
  CHECK(stores_for(q.slice_rows(0, 16), 2) == Stores::cached);
  CHECK(stores_for(q.slice_cols(kLine / 2, 3072), 2) == Stores::cached);
  CHECK(stores_for(q.slice_cols(0, 3072 + kLine / 2), 2) == Stores::cached);
  CHECK(stores_for(uneven_stride, 2) == Stores::cached);
}

TEST_CASE("RMSNorm is right when a thread has more codes than its cache holds", "[rmsnorm_quant][cpu]") {
  const auto device = open_cpu(2);
  for (const Problem& problem : {Problem{300, 4096, bf16, true, i8}, Problem{300, 4096, bf16, false, e4m3}}) {
    for (const char* variant : {"auto", "unfused"})
      run_checked(*device, variant, problem, make_inputs(*device, problem));
  }
}

}  // namespace nibblebench::rmsnorm_quant::cpu
