// The GPU path of w4a16::gemm, whose arguments have been checked.
#pragma once

#include <cstddef>
#include <cstdint>

#include "nibblebench/w4a16/cuda/kernels.hpp"

namespace nibblebench::w4a16::cuda {

inline pipeline::Task task_of(const DeviceInfo& info, const Layout& layout, std::int64_t m) {
  const bool small_groups = scale_sets_of(layout) > 1;
  const double general = (layout.dtype == DType::f16 ? 26 : 30) + (small_groups ? 6 : 0);
  const double instructions = can_prescale(layout) ? 18 : general;
  const bool ragged_rows = layout.k % 64 != 0 && layout.k % 8 == 0 && !layout.reordered;
  return {info,
          m,
          blocks_of(layout),
          {.decode_instructions = instructions,
           .most_groups = most_groups(small_groups),
           .has_gemv = true,
           .all_widths = true,
           .decoder_size = decoder_size(can_prescale(layout), small_groups)},
          ragged_rows,
          ragged_rows && layout.k % 16 != 0};
}

/// The columns of a copy of x, where its order or alignment does not suit the kernels; otherwise 0.
inline std::int64_t gathered_columns(const Layout& layout, ConstView x) {
  return pipeline::has_aligned_rows(x) && !layout.reordered ? 0 : round_up(layout.packed_k, 64);
}

/// The main loop's own workspace, then the copy of x.
inline std::size_t workspace_bytes(const DeviceInfo& info, const Layout& layout, ConstView x) {
  return pipeline::workspace_bytes(info, x.rows) + checked_bytes(x.dtype, x.rows, gathered_columns(layout, x));
}

/// `order` is null unless the layout is reordered.
void gemm(const DeviceInfo& info, const Layout& layout, const Arguments& arguments, const std::int32_t* order,
          const pipeline::Tiling& tiling, Stream stream);

}  // namespace nibblebench::w4a16::cuda
