// Layers with 2:4 or block-sparse weights.
#pragma once

#include <vector>

#include "nibblebench/linear/linear.hpp"

namespace nibblebench::linear::cuda::sparse {

std::vector<Config> configs(const DeviceInfo& info, const Problem& problem);

Prepared prepare(Device& device, const Problem& problem, const Quantized& weights, const Config& config);

}  // namespace nibblebench::linear::cuda::sparse
