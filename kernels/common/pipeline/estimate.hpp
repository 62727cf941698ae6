#pragma once

#include "nibblebench/common/pipeline/tiling.hpp"

namespace nibblebench::pipeline {

/// A model of a legal tiling's time, good enough to rank tilings. It knows the hardware, and no particular shape.
double estimate_microseconds(const Tiling& tiling, const Task& task);

/// Whether ragged rows of x are better copied first, to the workspace past what the tiling uses. The estimate counts on
/// it.
bool copies_ragged_rows(const Tiling& tiling, const Task& task);

}  // namespace nibblebench::pipeline
