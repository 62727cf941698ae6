// Each function throws InputError, with the cause, unless its name holds.
#pragma once

#include "nibblebench/linear/linear.hpp"

namespace nibblebench::linear {

/// A matrix of an activation type, with at least one column.
void require_values(ConstView values);

void require_whole_groups(const Format& format, std::int64_t k);
void require_density(double density);

}  // namespace nibblebench::linear
