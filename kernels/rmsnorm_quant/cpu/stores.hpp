// Whether the codes are written through the caches or past them.
#pragma once

#include <cstdint>

#include "nibblebench/core/tensor.hpp"

namespace nibblebench::rmsnorm_quant::cpu {

enum class Stores : std::uint8_t {
  cached,
  past_cache,  ///< Only for rows that are whole cache lines.
};

/// A cached store first reads its line, which delays the inputs. So codes go past the caches when a thread's share of
/// them would leave its own cache anyway.
Stores stores_for(ConstView q, int threads);

}  // namespace nibblebench::rmsnorm_quant::cpu
