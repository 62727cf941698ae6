// A layer whose product is the kernel of wide.hpp.
#pragma once

#include "nibblebench/linear/linear.hpp"

namespace nibblebench::linear::cuda {

/// The share of the GPU's multiplies that the kernel's large tiles would spend on y.
double wide_efficiency(const DeviceInfo& info, const Problem& problem);

Prepared prepare_wide_product(Device& device, const Problem& problem, const Quantized& weights);

}  // namespace nibblebench::linear::cuda
