#pragma once

#include "nibblebench/dense/patch_embedding.hpp"

namespace nibblebench::dense::cuda {

/// Enqueues the copy of each patch into a row of `patches`, whose columns past K are set to zero.
void gather_patches(const patch::Problem& problem, ConstView x, View patches, Stream stream);

}  // namespace nibblebench::dense::cuda
