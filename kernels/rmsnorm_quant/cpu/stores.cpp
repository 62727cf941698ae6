#include "nibblebench/rmsnorm_quant/cpu/stores.hpp"

#include <algorithm>

namespace nibblebench::rmsnorm_quant::cpu {

Stores stores_for(ConstView q, int threads) {
  constexpr std::int64_t kLine = 64;
  // With their inputs, this many codes fill a second-level cache.
  constexpr std::int64_t kCachedCodes = 1 << 19;
  const bool whole_lines =
      reinterpret_cast<std::uintptr_t>(q.data) % kLine == 0 && q.cols % kLine == 0 && q.stride % kLine == 0;
  const bool many = q.size() > kCachedCodes * std::max(threads, 1);
  return whole_lines && many ? Stores::past_cache : Stores::cached;
}

}  // namespace nibblebench::rmsnorm_quant::cpu
