// The GPU's code layouts, on the host.
#include <array>
#include <catch2/catch_template_test_macros.hpp>
#include <catch2/catch_test_macros.hpp>
#include <cmath>
#include <random>

#include "nibblebench/gemm/formats/lane_codes.hpp"
#include "nibblebench/gemm/formats/prescale.hpp"

namespace nibblebench::gemm::lanes {
namespace {

using Pairs = std::array<std::uint32_t, kRunPairs>;
using Words = std::array<std::uint32_t, 18>;

constexpr int kTrials = 20;

Pairs random_pairs(int bits, int seed) {
  std::mt19937 random(seed);
  Pairs pairs{};
  for (std::uint32_t& pair : pairs) pair = static_cast<std::uint32_t>(random()) & both_halves((1U << bits) - 1);
  return pairs;
}

// Packs the pairs, which must fit the format's bits, and fills the words after them with ones.
template <class Put>
Words packed(const Pairs& pairs, int bits, const Put& put) {
  Words words{};
  for (int pair = 0; pair < kRunPairs; ++pair) put(words.data(), pair, pairs.at(pair));
  for (int word = 2 * bits; word < std::ssize(words); ++word) {
    CHECK(words.at(word) == 0);
    words.at(word) = ~0U;
  }
  return words;
}

std::uint32_t codes_in(Field field, int bits) { return field.bits >> field.position & both_halves((1U << bits) - 1); }

}  // namespace

TEMPLATE_TEST_CASE("a GPU lane gets back the integer codes that were packed", "[gemm]", NarrowCodes<1>, NarrowCodes<2>,
                   NarrowCodes<3>, NarrowCodes<4>, ByteCodes) {
  for (int seed = 0; seed < kTrials; ++seed) {
    const Pairs pairs = random_pairs(TestType::kBits, seed);
    const Words words = packed(pairs, TestType::kBits, TestType::put);
    Pairs unpacked{};
    for (int pair = 0; pair < kRunPairs; ++pair) {
      unpacked.at(pair) = codes_in(TestType::get(words.data(), pair), TestType::kBits);
    }
    CHECK(unpacked == pairs);
  }
}

TEST_CASE("a GPU lane gets back a stream of codes of any width", "[gemm]") {
  for (int seed = 0; seed < 8 * kTrials; ++seed) {
    const int bits = 1 + seed % 8;
    const Pairs pairs = random_pairs(bits, seed);
    const Words words = packed(pairs, bits, [&](std::uint32_t* to, int pair, std::uint32_t codes) {
      StreamCodes::put(to, bits, pair, codes);
    });
    Pairs unpacked{};
    for (int pair = 0; pair < kRunPairs; ++pair) {
      const unsigned first = StreamCodes::first_word(bits, pair / kMmaPairs);
      const std::uint32_t four[] = {words.at(first), words.at(first + 1), words.at(first + 2), words.at(first + 3)};
      unpacked.at(pair) = codes_in(StreamCodes::get(four, bits, pair), bits);
    }
    CHECK(unpacked == pairs);
  }
}

TEMPLATE_TEST_CASE("a small float's bits, as a GPU lane gets them, are a bf16 of its number", "[gemm]", E4m3Codes,
                   Fp6Codes) {
  const Code code = TestType::kBits == 8 ? Code::e4m3 : Code::e3m2;
  for (int seed = 0; seed < kTrials; ++seed) {
    const Pairs pairs = random_pairs(TestType::kBits, seed);
    const Words words = packed(pairs, TestType::kBits, TestType::put);
    for (int weight = 0; weight < 2 * kRunPairs; ++weight) {
      const int shift = weight % 2 * 16;
      const float number = number_of(code, static_cast<std::uint8_t>(pairs.at(weight / 2) >> shift));
      const std::uint32_t bits = TestType::get(words.data(), weight / 2) & (TestType::kSign | TestType::kMagnitude);
      const float tiny = float_from_bf16(static_cast<std::uint16_t>(bits >> shift));
      if (!std::isnan(number)) CHECK(std::ldexp(tiny, 127 - TestType::kBias) == number);
    }
  }
}

TEST_CASE("selector codes name the bytes of an int8 operand", "[gemm]") {
  const Pairs pairs = random_pairs(4, 0);
  const Words selectors = packed(pairs, 4, SelectorCodes::put);
  const Words operands = packed(pairs, 8, ByteCodes::put);
  for (int slice = 0; slice < kRunPairs / kMmaPairs; ++slice) {
    for (int place = 0; place < 8; ++place) {
      const int row = place / 4;
      CHECK((selectors.at(slice / 2 * 2 + row) >> (slice % 2 * 16 + place % 4 * 4) & 15) ==
            (operands.at(2 * slice + row) >> (place % 4 * 8) & 255));
    }
  }
}

TEST_CASE("a group that folds exactly gives the weights of one multiply-add", "[gemm]") {
  std::mt19937 random(1);
  int folded_with_shifts = 0;
  for (int trial = 0; trial < 400; ++trial) {
    const int bits = 1 + trial % 4;
    const bool has_shift = trial % 3 == 0;
    const float scale = round_to(DType::bf16, std::uniform_real_distribution(1e-3F, 1.0F)(random));
    const auto zero = static_cast<float>(has_shift ? 1U << (bits - 1) : random() % (1U << bits));
    const float shift = has_shift ? round_to(DType::bf16, std::normal_distribution(0.0F, scale)(random)) : 0;
    const FoldedGroup group = fold({zero, scale, shift}, bits, DType::bf16);
    if (bits <= 3 && !has_shift) CHECK(group.exact);
    if (!group.exact) continue;
    folded_with_shifts += has_shift ? 1 : 0;
    for (int code = 0; code < 1 << bits; ++code) {
      const double stored = group.mirrored ? (1 << bits) - 1 - code : code;
      CHECK(stored * group.scale + group.shift == (static_cast<double>(code) - zero) * scale + shift);
    }
  }
  CHECK(folded_with_shifts > 0);
  CHECK_FALSE(fold({8, 1, 0x1p-70F}, 4, DType::bf16).exact);  // the shift would be lost
}

}  // namespace nibblebench::gemm::lanes
