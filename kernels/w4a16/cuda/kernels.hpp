// The GPU kernels' launchers. Their caller has checked the arguments, and that the tiling is legal.
#pragma once

#include <cstdint>

#include "nibblebench/w4a16/cuda/tiling.hpp"

namespace nibblebench::w4a16::cuda {

struct Operands {
  ConstView x;  ///< In packed order. It and its rows are aligned to 16 bytes, and are a multiple of that long.
  const std::uint8_t* weights;
  Blocks blocks;
  bool integer_zero;
  const void* bias;  ///< May be null.
  View y;
};

void launch_gemv(const Operands& operands, const Tiling& tiling, Stream stream);
void launch_mma(const Operands& operands, const Tiling& tiling, Stream stream);
void launch_wgmma(const Operands& operands, const Tiling& tiling, Stream stream);

/// to[m, k] = x[m, order[k]] for k < `inputs`, and 0 beyond or where order[k] is negative. A null order is the
/// identity. `to` is aligned as Operands::x.
void launch_gather(ConstView x, const std::int32_t* order, std::int64_t inputs, View to, Stream stream);

}  // namespace nibblebench::w4a16::cuda
