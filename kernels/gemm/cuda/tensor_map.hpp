// Descriptions of matrices for the TMA. All have rows that are aligned to 16 bytes, and boxes whose rows are 128 bytes,
// swizzled in shared memory. They need a current context.
#pragma once

#include <cuda.h>

#include "nibblebench/core/tensor.hpp"

namespace nibblebench::gemm::cuda {

/// For a matrix of 16-bit elements.
CUtensorMap map_boxes(ConstView matrix, int box_rows);

/// Row-major weights, u8, for the loop with A in registers: a box is one weight tile, at {0, 0, 0, first warp tile,
/// first 128 bytes}. Its rows come in the order of the MMAs' operands, where g and g + 8 are channels 2g and 2g + 1.
CUtensorMap map_weight_tiles(ConstView weights, bool in_panels = false);

/// The same for the loop with both operands in shared memory: a box is 128 channels, at {column of 16 bits, 0, 0, 0,
/// first 32 channels}. Of every 32, rows 8a + 2c and the next are channels 8c + 2a and the next.
CUtensorMap map_weight_rows(ConstView weights);

}  // namespace nibblebench::gemm::cuda
