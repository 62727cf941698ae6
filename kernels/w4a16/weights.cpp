#include "nibblebench/w4a16/weights.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <span>
#include <vector>

#include "nibblebench/common/for_each.hpp"
#include "nibblebench/core/errors.hpp"
#include "nibblebench/w4a16/w4a16.hpp"
#include "nibblebench/w4a16/weight_cells.hpp"

namespace nibblebench::w4a16 {
namespace {

using Members = std::vector<std::int32_t>;

std::vector<Members> members_of_groups(Device& device, const Int4View& weights) {
  const Tensor index = device.download(weights.group_index);
  std::vector<Members> groups(weights.scales.cols);
  for (std::int32_t k = 0; k < weights.k; ++k) {
    const std::int32_t group = index.row<std::int32_t>()[k];
    if (group < 0 || group >= weights.scales.cols) {
      throw InputError(fmt::format("input {} is in group {}, but there are {} groups", k, group, weights.scales.cols));
    }
    groups[group].push_back(k);
  }
  return groups;
}

bool evenly_filled(const std::vector<Members>& groups, std::int64_t size) {
  const auto full = [&](const Members& members) { return std::ssize(members) == size; };
  return size % kSmallestGroup == 0 && std::ssize(groups.back()) <= size &&
         std::all_of(groups.begin(), groups.end() - 1, full);
}

}  // namespace

void require_format(std::int64_t k, std::int64_t n, DType dtype, std::int64_t group) {
  if (k < 1 || n < 1 || k > kLargestDimension || n > kLargestDimension) {
    throw InputError(fmt::format("w4a16 takes K and N from 1 to {}, not K={} and N={}", kLargestDimension, k, n));
  }
  if (dtype != DType::f16 && dtype != DType::bf16) {
    throw InputError(fmt::format("w4a16 takes f16 or bf16, not {}", name_of(dtype)));
  }
  if (group != kPerChannel && group != k && (group < 1 || group > kLargestDimension || group % kSmallestGroup != 0)) {
    throw InputError(fmt::format(
        "w4a16 takes a group of 32, 64, 128, 256 or another multiple of 32, or -1 for one per channel, not {}", group));
  }
}

void require_weights(Device& device, const Int4View& weights) {
  const std::int64_t n = weights.n();
  require_format(weights.k, n, weights.dtype(), weights.group);
  // A shard of a layer under activation order keeps the groups of the whole layer.
  const bool reordered = !weights.group_index.empty();
  const std::int64_t groups = reordered ? weights.scales.cols : group_count(weights.k, weights.group);
  require_shape("codes", weights.codes, DType::u8, n, ceil_div(weights.k, 2));
  require_shape("scales", weights.scales, weights.dtype(), n, groups);
  if (weights.zero_point != ZeroPoint::symmetric) require_shape("offsets", weights.offsets, weights.dtype(), n, groups);
  if (reordered) {
    require_shape("group_index", weights.group_index, DType::i32, 1, weights.k);
    members_of_groups(device, weights);
  }
}

Int4Weights allocate_weights(Device& device, std::int64_t k, std::int64_t n, DType dtype, std::int64_t group,
                             ZeroPoint zero_point) {
  const std::int64_t groups = group_count(k, group);
  return {.k = k,
          .group = group,
          .zero_point = zero_point,
          .codes = device.allocate(DType::u8, n, ceil_div(k, 2)),
          .scales = device.allocate(dtype, n, groups),
          .offsets = zero_point == ZeroPoint::symmetric ? Tensor() : device.allocate(dtype, n, groups)};
}

SortedWeights sort_by_group(Device& device, const Int4View& weights) {
  const std::vector<Members> groups = members_of_groups(device, weights);
  const std::int64_t group = evenly_filled(groups, weights.group) ? weights.group : kSmallestGroup;
  std::vector<std::int32_t> order;
  for (const Members& members : groups) {
    if (members.empty()) continue;
    order.resize(round_up(order.size(), group), -1);
    order.insert(order.end(), members.begin(), members.end());
  }
  const std::int64_t k = std::ssize(order);
  SortedWeights sorted{allocate_weights(device, k, weights.n(), weights.dtype(), group, weights.zero_point),
                       device.upload({order.data(), DType::i32, 1, k})};
  const Int4Weights& to = sorted.weights;
  for_each(device, to.codes.rows, to.codes.cols,
           SortCodes{weights, sorted.order.row<std::int32_t>(), k, group, to.codes, to.scales, to.offsets});
  return sorted;
}

Int4Weights quantize(Device& device, ConstView w, DType dtype, std::int64_t group) {
  require_format(w.cols, w.rows, dtype, group);
  if (!is_activation_type(w.dtype)) throw InputError(fmt::format("w is {}, but must be f32, f16 or bf16", describe(w)));
  require_shape("w", w, w.dtype, w.rows, w.cols);
  Int4Weights to = allocate_weights(device, w.cols, w.rows, dtype, group, ZeroPoint::shift);
  for_each(device, w.rows, to.scales.cols,
           QuantizeGroup{w, group == kPerChannel ? w.cols : group, to.codes, to.scales, to.offsets});
  return to;
}

Int4Weights upload(Device& device, const Int4View& weights) {
  return {.k = weights.k,
          .group = weights.group,
          .zero_point = weights.zero_point,
          .codes = device.upload(weights.codes),
          .scales = device.upload(weights.scales),
          .offsets = device.upload(weights.offsets),
          .group_index = device.upload(weights.group_index)};
}

Tensor dequantize(Device& device, const Int4View& weights, DType dtype, std::int64_t first, std::int64_t count) {
  require_weights(device, weights);
  if (!is_activation_type(dtype)) throw InputError(fmt::format("cannot dequantize to {}", name_of(dtype)));
  if (first < 0 || count < 0 || count > weights.n() - first) {
    throw InputError(fmt::format("cannot take {} rows from row {} of {}", count, first, weights.n()));
  }
  Tensor dense = device.allocate(dtype, count, weights.k);
  for_each(device, count, weights.k, DequantizeWeight{weights, first, dense});
  return dense;
}

}  // namespace nibblebench::w4a16
