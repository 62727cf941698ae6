// Plain 4-bit weights before they are packed: their checks, and their sorting under activation order.
#pragma once

#include <cstdint>

#include "nibblebench/core/int4_weights.hpp"
#include "nibblebench/device/device.hpp"

namespace nibblebench::w4a16 {

/// Every group size is a multiple of this, unless it covers the channel.
constexpr std::int64_t kSmallestGroup = 32;

/// The most inputs, or outputs, of a layer; also the most tokens. It leaves 32-bit indices room for padding.
constexpr std::int64_t kLargestDimension = std::int64_t{1} << 30;

/// Throws InputError unless kernels can take such a layer.
void require_format(std::int64_t k, std::int64_t n, DType dtype, std::int64_t group);

/// Throws InputError unless the tensors fit together and every input's group exists.
void require_weights(Device& device, const Int4View& weights);

/// Uninitialized, and with no group_index.
Int4Weights allocate_weights(Device& device, std::int64_t k, std::int64_t n, DType dtype, std::int64_t group,
                             ZeroPoint zero_point);

struct SortedWeights {
  Int4Weights weights;  ///< With no group_index.
  Tensor order;         ///< i32 [1, weights.k]: the original input at each place; negative where x is to be 0.
};

/// Brings each group's inputs together. Groups of uneven sizes are padded, and cut into groups of 32.
SortedWeights sort_by_group(Device& device, const Int4View& weights);

}  // namespace nibblebench::w4a16
