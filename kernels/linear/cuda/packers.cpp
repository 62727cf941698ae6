#include "nibblebench/linear/cuda/packers.hpp"

#include <numeric>

namespace nibblebench::linear::cuda {
namespace {

constexpr int kQuarterInputs = kRunInputs / pipeline::kQuarters;

Packing for_groups(const Format& weights, bool unrounded, DType operand_type, std::int64_t k) {
  const auto group = static_cast<int>(weights.group);
  // The longest stretches of a run that lie within one group each.
  const int stretch = group >= k ? kRunInputs : std::gcd(group, kRunInputs);
  Packing packing{Decoder::stream, operand_type, weights.bits, group, kRunInputs / stretch, weights.zero == Zero::shift,
                  unrounded};
  if (stretch < kSliceInputs) {
    packing.decoder = Decoder::ragged;
    packing.sets = (group - stretch + kRunInputs - 1) / group + 1;
  } else if (stretch >= kQuarterInputs && weights.bits <= 4 && !unrounded) {
    packing.decoder = Decoder::narrow;
  }
  return packing;
}

Packing without_blocks(const Format& weights, const Format& activations, DType dtype, std::int64_t k) {
  // Activations that are quantized but do not meet int8 weights come as the numbers of their codes.
  const DType operand_type = activations.quantized() ? DType::bf16 : dtype;
  if (weights.rule == Rule::qqq) return {Decoder::qqq, DType::i8, weights.bits, static_cast<int>(weights.group), 1};
  if (weights.group > 0) return for_groups(weights, activations.quantized(), operand_type, k);
  if (weights.code == Code::e4m3) return {Decoder::e4m3, operand_type, weights.bits};
  if (weights.code == Code::e3m2) return {Decoder::fp6, operand_type, weights.bits};
  if (!activations.quantized()) return {Decoder::int8, operand_type, weights.bits};
  return {weights.bits == 4 ? Decoder::int4_to_int8 : Decoder::int8_as_is, DType::i8, weights.bits};
}

}  // namespace

Packing packing_of(const Format& weights, const Format& activations, DType dtype, std::int64_t n, std::int64_t k) {
  Packing packing = without_blocks(weights, activations, dtype, k);
  packing.blocks = {static_cast<int>(ceil_div(n, pipeline::kBlockChannels)),
                    static_cast<int>(ceil_div(k, std::int64_t{kRunInputs} * packing.block_runs())),
                    packing.run_bytes() * packing.block_runs()};
  return packing;
}

}  // namespace nibblebench::linear::cuda
