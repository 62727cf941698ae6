#include "nibblebench/rmsnorm_quant/cpu/stores.hpp"

#include <algorithm>

namespace nibblebench::rmsnorm_quant::cpu {

bool cached_stores_delay_loads() {
#ifdef __x86_64__
  return __builtin_cpu_is("intel") != 0;
#else
  return false;
#endif
}

Stores stores_for(ConstView q, int threads, bool delay_loads) {
  constexpr std::int64_t kLine = 64;
  // With their inputs, this many codes fill a second-level cache.
  constexpr std::int64_t kCachedCodes = 1 << 19;
  const bool whole_lines =
      reinterpret_cast<std::uintptr_t>(q.data) % kLine == 0 && q.cols % kLine == 0 && q.stride % kLine == 0;
  const bool many = q.size() > kCachedCodes * std::max(threads, 1);
  return delay_loads && whole_lines && many ? Stores::past_cache : Stores::cached;
}

}  // namespace nibblebench::rmsnorm_quant::cpu
