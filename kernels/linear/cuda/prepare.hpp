// The GPU's side of the family. Problems and arguments reach it validated, and with at least one token.
#pragma once

#include <vector>

#include "nibblebench/linear/linear.hpp"

namespace nibblebench::linear::cuda {

Refusal refusal(const DeviceInfo& info, const Problem& problem);

/// Every legal config; none when there is nothing to tune.
std::vector<Config> configs(const DeviceInfo& info, const Problem& problem);

/// For a problem that was not refused. Throws InputError for a config that is not legal.
Prepared prepare(Device& device, const Problem& problem, const Quantized& weights, const Config& config);

}  // namespace nibblebench::linear::cuda
