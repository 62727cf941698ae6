#include "nibblebench/core/float_formats.hpp"

#include <catch2/catch_test_macros.hpp>
#include <cmath>

namespace nibblebench {
namespace {

// Every code survives a round trip, and a value between two neighbours goes to the nearer, or on a tie to the even.
template <class Code>
int misrounded(int largest_code, Code (*encode)(float), float (*decode)(Code)) {
  int wrong = 0;
  for (int code = 0; code < largest_code; ++code) {
    const float low = decode(static_cast<Code>(code));
    const float high = decode(static_cast<Code>(code + 1));
    const float tie = low + (high - low) / 2;
    const bool right = encode(low) == code && decode(encode(-high)) == -high && encode(tie) == code + code % 2 &&
                       encode(std::nextafter(tie, low)) == code && encode(std::nextafter(tie, high)) == code + 1;
    wrong += right ? 0 : 1;
  }
  return wrong;
}

TEST_CASE("narrow floats round to nearest, ties to even", "[core]") {
  CHECK(misrounded(0x7bff, f16_from_float, float_from_f16) == 0);
  CHECK(misrounded(0x7f7f, bf16_from_float, float_from_bf16) == 0);
  CHECK(misrounded(0x7e, e4m3_from_float, float_from_e4m3) == 0);
}

TEST_CASE("narrow floats have their formats' limits", "[core]") {
  CHECK(float_from_f16(1) == 0x1p-24F);
  CHECK(float_from_f16(0x7bff) == 65504);
  CHECK(std::isinf(round_to(DType::f16, 65520)));
  CHECK(std::isnan(round_to(DType::f16, NAN)));
  CHECK(std::isnan(round_to(DType::bf16, NAN)));
  CHECK(float_from_e4m3(1) == 0x1p-9F);
  for (const float large : {448.0F, 464.0F, 465.0F, 1000.0F, INFINITY}) {
    CHECK(float_from_e4m3(e4m3_from_float(large)) == 448);
    CHECK(float_from_e4m3(e4m3_from_float(-large)) == -448);
  }
  CHECK(std::isnan(float_from_e4m3(e4m3_from_float(NAN))));
}

}  // namespace
}  // namespace nibblebench
