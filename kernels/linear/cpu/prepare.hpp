// The CPU's side of the family. Problems and arguments reach it validated, and with at least one token.
#pragma once

#include "nibblebench/linear/linear.hpp"

namespace nibblebench::linear::cpu {

/// Throws InputError for a config that is not one of simd::schedule_configs.
Prepared prepare(const Problem& problem, const QuantizedView& weights, const Config& config, int threads);

}  // namespace nibblebench::linear::cpu
