#pragma once

#include <cuda.h>

#include "nibblebench/core/tensor.hpp"

namespace nibblebench::sm90 {

/// Lets the copy engine move boxes of `box_rows` by 128 bytes of a 16-bit matrix, swizzled in shared memory.
/// The matrix and its rows must be aligned to 16 bytes.
CUtensorMap map_swizzled_boxes(ConstView matrix, int box_rows);

}  // namespace nibblebench::sm90
