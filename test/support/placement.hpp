#pragma once

#include <cstdint>

#include "nibblebench/device/device.hpp"
#include "nibblebench/device/workload.hpp"

namespace nibblebench::test {

/// Where a matrix lies in its allocation, in elements.
struct Placement {
  std::int64_t offset = 0;
  std::int64_t gap = 0;  ///< Between rows.
};

/// A copy of `from` that lies so. The gaps are 0xFF, a NaN in every float type. Without data, only the place is made.
inline Tensor placed(Device& device, ConstView from, Placement placement) {
  if (from.empty()) return shape_only(from.dtype, from.rows, from.cols);
  const std::int64_t stride = from.cols + placement.gap;
  const Tensor memory = device.allocate(from.dtype, 1, placement.offset + (from.rows - 1) * stride + from.cols);
  constexpr std::int64_t kWidestFilledGap = 1 << 20;
  if (placement.gap <= kWidestFilledGap) device.fill_bytes(memory, 0xFF);
  const View view{memory.slice_cols(placement.offset, 0).data, from.dtype, from.rows, from.cols, stride};
  if (from.data != nullptr) device.copy(view, from);
  return {view, memory.owner};
}

}  // namespace nibblebench::test
