#pragma once

#include "nibblebench/core/random.hpp"
#include "nibblebench/core/target.hpp"

namespace nibblebench {

void cuda_fill_random(View view, std::uint64_t seed, Normal normal, Stream stream);

}  // namespace nibblebench
