#pragma once

#include "nibblebench/core/dtype.hpp"

namespace nibblebench::linear::cuda {

/// What becomes of a product's sum. A scale that is null counts as 1.
struct Finishing {
  const float* channel_scales = nullptr;  ///< Padded to whole blocks.
  const float* token_scales = nullptr;
  bool sigmoid = false;
  DType dtype = DType::bf16;  ///< Of y.
};

}  // namespace nibblebench::linear::cuda
