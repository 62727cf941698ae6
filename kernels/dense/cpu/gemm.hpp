// The CPU's product. Its caller has validated the arguments.
#pragma once

#include "nibblebench/core/target.hpp"
#include "nibblebench/core/tensor.hpp"

namespace nibblebench::dense::cpu {

/// w [N, K] as [panels, K · channels of a panel], padded with zeros.
Tensor pack(ConstView w, int threads);

/// `bias` may be empty. `workspace` holds simd::panel_workspace_bytes.
void gemm(ConstView x, ConstView packed, ConstView bias, View y, void* workspace, Stream stream);

}  // namespace nibblebench::dense::cpu
