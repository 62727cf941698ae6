// e4m3 weights times e4m3 activations by cuBLASLt, on Hopper.
#pragma once

#include <optional>

#include "nibblebench/linear/linear.hpp"

namespace nibblebench::linear::cuda {

/// Nothing if this version of cuBLASLt has no kernel for the problem.
std::optional<Prepared> prepare_fp8_product(Device& device, const Problem& problem, const Quantized& weights);

}  // namespace nibblebench::linear::cuda
