#pragma once

#include <cstdint>

#ifdef __CUDACC__
#define NIBBLEBENCH_HOST_DEVICE __host__ __device__
#else
#define NIBBLEBENCH_HOST_DEVICE
#endif

namespace nibblebench {

template <class Int>
NIBBLEBENCH_HOST_DEVICE constexpr Int ceil_div(Int value, std::int64_t divisor) {
  return (value + static_cast<Int>(divisor) - 1) / static_cast<Int>(divisor);
}

template <class Int>
NIBBLEBENCH_HOST_DEVICE constexpr Int round_up(Int value, std::int64_t multiple) {
  return ceil_div(value, multiple) * static_cast<Int>(multiple);
}

}  // namespace nibblebench
