#include "nibblebench/w4a16/awq/weights.hpp"

#include <fmt/format.h>

#include "nibblebench/common/for_each.hpp"
#include "nibblebench/core/errors.hpp"
#include "nibblebench/w4a16/awq/layout.hpp"
#include "nibblebench/w4a16/weights.hpp"

namespace nibblebench::w4a16::awq {
namespace {

void require_interleavable(std::int64_t k, std::int64_t n) {
  if (k % kInterleavedInputs == 0 && n % kRowChannels == 0) return;
  throw InputError(fmt::format("the AWQ V2 layout needs K to be a multiple of {} and N of {}, not K={} and N={}",
                               kInterleavedInputs, kRowChannels, k, n));
}

std::int64_t scale_rows(std::int64_t k, std::int64_t group, Padding padding) {
  const std::int64_t groups = group_count(k, group);
  if (padding == Padding::none) return groups;
  return round_up(groups, group == 32 || group == 64 ? 1024 / group : 8);
}

}  // namespace

Weights pack(Device& device, const Int4View& weights, Padding padding) {
  require_weights(device, weights);
  require_interleavable(weights.k, weights.n());
  if (!weights.group_index.empty()) throw InputError("the AWQ V2 layout cannot hold weights with activation order");
  const std::int64_t rows = scale_rows(weights.k, weights.group, padding);
  Weights packed{device.allocate(DType::i16, weights.n() / kRowChannels, weights.k),
                 device.allocate(weights.dtype(), rows, weights.n()),
                 device.allocate(weights.dtype(), rows, weights.n()), weights.group};
  for_each(device, weights.n(), weights.k / 4, PackCodes{weights, packed.qweight});
  for_each(device, rows, weights.n(), PackGroup{weights, packed.scales, packed.scaled_zeros, true});
  return packed;
}

Int4Weights unpack(Device& device, const Weights& weights) {
  const std::int64_t k = weights.qweight.cols;
  const std::int64_t n = weights.qweight.rows * kRowChannels;
  const DType dtype = weights.scales.dtype;
  require_format(k, n, dtype, weights.group);
  require_interleavable(k, n);
  require_shape("qweight", weights.qweight, DType::i16, n / kRowChannels, k);
  const bool padded = weights.scales.rows == scale_rows(k, weights.group, Padding::llm_awq);
  const std::int64_t rows = scale_rows(k, weights.group, padded ? Padding::llm_awq : Padding::none);
  require_shape("scales", weights.scales, dtype, rows, n);
  require_shape("scaled_zeros", weights.scaled_zeros, dtype, rows, n);

  Int4Weights plain = allocate_weights(device, k, n, dtype, weights.group, ZeroPoint::shift);
  for_each(device, n, k / 2,
           UnpackPair{weights.qweight, weights.scales, weights.scaled_zeros,
                      weights.group == kPerChannel ? k : weights.group, plain.codes, plain.scales, plain.offsets});
  return plain;
}

}  // namespace nibblebench::w4a16::awq
