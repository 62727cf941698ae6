// A layer whose product is the shared main loop, over dense quantized weights.
#pragma once

#include <vector>

#include "nibblebench/linear/linear.hpp"

namespace nibblebench::linear::cuda {

/// Its tilings, the most promising first; none if the device's shared memory is too small for the format.
std::vector<Config> loop_configs(const DeviceInfo& info, const Problem& problem);

Prepared prepare_loop_product(Device& device, const Problem& problem, const Quantized& weights, const Config& config);

}  // namespace nibblebench::linear::cuda
