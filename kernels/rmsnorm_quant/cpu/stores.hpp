// Whether the codes are written through the caches or past them.
#pragma once

#include <cstdint>

#include "nibblebench/core/tensor.hpp"

namespace nibblebench::rmsnorm_quant::cpu {

enum class Stores : std::uint8_t {
  cached,
  past_cache,  ///< Only for rows that are whole cache lines.
};

/// A cached store first reads its line. An Intel core keeps few misses in flight, so there that read delays the inputs.
/// A Zen core waits for the arithmetic instead.
bool cached_stores_delay_loads();

/// Codes go past the caches only if that is faster, and a thread's share of them would leave its own cache anyway.
Stores stores_for(ConstView q, int threads, bool delay_loads = cached_stores_delay_loads());

}  // namespace nibblebench::rmsnorm_quant::cpu
