// The GPU path of w4a16::gemm, whose arguments have been checked.
#pragma once

#include <cstddef>
#include <cstdint>

#include "nibblebench/w4a16/cuda/tiling.hpp"

namespace nibblebench::w4a16::cuda {

/// Room for a copy of x, where its order or alignment does not suit the kernels; otherwise 0.
inline std::size_t workspace_bytes(const Layout& layout, ConstView x) {
  constexpr int kChunkInputs = 8;
  const bool aligned = reinterpret_cast<std::uintptr_t>(x.data) % 16 == 0 && x.cols % kChunkInputs == 0 &&
                       (x.rows <= 1 || x.stride % kChunkInputs == 0);
  return aligned && !layout.reordered ? 0 : checked_bytes(x.dtype, x.rows, round_up(layout.packed_k, kChunkInputs));
}

/// `order` is null unless the layout is reordered.
void gemm(const DeviceInfo& info, const Layout& layout, const Arguments& arguments, const std::int32_t* order,
          const Tiling& tiling, Stream stream);

}  // namespace nibblebench::w4a16::cuda
