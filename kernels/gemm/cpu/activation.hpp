#pragma once

#include <span>

#include "nibblebench/common/activation.hpp"
#include "nibblebench/common/gating.hpp"

namespace nibblebench::simd {

void apply_activation(std::span<float> row, Activation activation);

/// The row has gates and up values in turn, if the gating takes a gate. Returns its start, which then holds h.
std::span<float> apply_gating(std::span<float> row, const Gating& gating);

}  // namespace nibblebench::simd
