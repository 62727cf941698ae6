#pragma once

#include <cstdint>

#include "nibblebench/common/divisor.hpp"
#include "nibblebench/core/tensor.hpp"
#include "nibblebench/gemm/params.hpp"

namespace nibblebench::gemm {

/// A routing as the caller gave it. A slot is token · top_k + j.
struct Slots {
  ConstView ids;
  ConstView weights;
  Divisor top_k;
  int first_expert = 0;
  int experts = 0;

  /// Among this rank's, or −1.
  [[nodiscard]] NIBBLEBENCH_HOST_DEVICE int expert_of(int slot) const {
    const int id = static_cast<const std::int32_t*>(ids.data)[slot / top_k * ids.stride + slot % top_k];
    return id >= first_expert && id - first_expert < experts ? id - first_expert : -1;
  }

  [[nodiscard]] NIBBLEBENCH_HOST_DEVICE float weight_of(int slot) const {
    return static_cast<const float*>(weights.data)[slot / top_k * weights.stride + slot % top_k];
  }
};

/// What the routed GEMV takes beside its Params.
struct RoutedGemv {
  Slots slots;
  Divisor k_slices;  ///< The warps that share one slot.
  NextProduct next;
};

}  // namespace nibblebench::gemm
