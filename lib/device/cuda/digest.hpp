#pragma once

#include <cstdint>

#include "nibblebench/core/target.hpp"
#include "nibblebench/core/tensor.hpp"

namespace nibblebench {

/// Enqueues adding the view's digest to `sum`, which is in device memory.
void cuda_add_digest(ConstView view, std::uint64_t* sum, Stream stream);

}  // namespace nibblebench
