// Layers with 2:4 weights.
#pragma once

#include <vector>

#include "nibblebench/linear/linear.hpp"

namespace nibblebench::linear::cuda::sparse {

std::vector<Config> two_of_four_configs(const DeviceInfo& info, const Problem& problem);

Prepared prepare_two_of_four(Device& device, const Problem& problem, const Quantized& weights, const Config& config);

}  // namespace nibblebench::linear::cuda::sparse
