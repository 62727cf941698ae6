#include <catch2/catch_test_macros.hpp>
#include <cstring>
#include <vector>

#include "nibblebench/linear/cuda/sparse/packing.hpp"
#include "nibblebench/linear/linear.hpp"
#include "support/devices.hpp"

namespace nibblebench::linear::cuda::sparse {
namespace {

std::vector<std::uint8_t> packed_on_host(const QuantizedView& weights, Kind kind, const pipeline::Blocks& blocks) {
  std::vector<std::uint8_t> packed(blocks.bytes());
  const PackLane pack{weights, kind, blocks, packed.data()};
  for (int strip = 0; strip < blocks.channel_blocks * pipeline::kStripsPerBlock; ++strip) {
    for (int column = 0; column < blocks.steps * 32; ++column) pack(strip, column);
  }
  return packed;
}

struct Kept {
  int place;
  std::uint32_t code;
};

// The first or second kept weight of a run of four, found as the sparse tensor cores find it.
Kept kept_in(const std::vector<std::uint8_t>& packed, Kind kind, const pipeline::Blocks& blocks, int n, int run,
             int which) {
  const bool bytes = multiplies_bytes(kind);
  const int quarter_runs = bytes ? 16 : 8;
  const int quarter = run / quarter_runs % 4;
  const int half = run % quarter_runs / (quarter_runs / 2);
  const int in_half = run % (quarter_runs / 2);
  const int first_lane = n % 16 / 2 * 4;
  const auto word_at = [&](int offset) {
    std::uint32_t word = 0;
    std::memcpy(
        &word, &packed.at(blocks.offset(n / 64, run / quarter_runs / 4) + n % 64 / 16 * strip_bytes(kind) + offset), 4);
    return word;
  };
  const std::uint32_t places =
      word_at(places_offset(kind, first_lane + (bytes ? 2 * half + n % 2 : half)) + 4 * quarter);
  const int nibble = bytes ? in_half : n % 2 * 4 + in_half;
  const int bit =
      value_bits(kind) * value_index(kind, quarter, 2 * half + n % 2, bytes ? in_half % 2 * 2 + which : which);
  const std::uint32_t word =
      word_at(value_offset(first_lane + (bytes ? in_half / 2 : in_half), bit / 128) + bit / 32 % 4 * 4);
  return {static_cast<int>(places >> (4 * nibble + 2 * which) & 3),
          word >> (bit % 32) & ((1U << value_bits(kind)) - 1)};
}

TEST_CASE("packed 2:4 weights hold each kept value and its place", "[linear]") {
  constexpr int kN = 70;
  constexpr int kK = 384;
  const Tensor w = test::cpu().random(DType::f16, kN, kK, 3);
  for (const auto& [name, kind] : {std::pair{"baseline", Kind::half},
                                   {"marlin", Kind::int4},
                                   {"int8dq", Kind::int8},
                                   {"float8dq", Kind::fp8_as_bf16},
                                   {"float8dq", Kind::fp8}}) {
    const Quantized weights = compress(test::cpu(), w, parse_recipe(name, Sparsity::two_of_four));
    const pipeline::Blocks blocks = blocks_of(kind, kK, kN);
    const std::vector<std::uint8_t> packed = packed_on_host(view_of(weights), kind, blocks);
    int wrong = 0;
    for (int i = 0; i < kN * kK / 4; ++i) {
      const int n = i % kN;
      const int run = i / kN;
      const Kept first = kept_in(packed, kind, blocks, n, run, 0);
      const Kept second = kept_in(packed, kind, blocks, n, run, 1);
      const auto code_of = [&](const Kept& kept) -> std::uint32_t {
        if (kind == Kind::half) return weights.codes.row<std::uint16_t>(n)[4 * run + kept.place];
        return weights.codes.row<std::uint8_t>(n)[4 * run + kept.place] ^ (kind == Kind::int8 ? 0x80 : 0);
      };
      const bool placed = first.place < second.place &&
                          (1 << first.place | 1 << second.place) == weights.kept.row<std::uint8_t>(n)[run];
      wrong += placed && first.code == code_of(first) && second.code == code_of(second) ? 0 : 1;
    }
    INFO(name);
    CHECK(wrong == 0);
  }
}

}  // namespace
}  // namespace nibblebench::linear::cuda::sparse
