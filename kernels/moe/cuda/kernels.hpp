// The layer's GPU kernels. Those of the products are compiled in shards, as the GEMM's are.
#pragma once

#include "nibblebench/core/target.hpp"
#include "nibblebench/gemm/cuda/kernels.hpp"
#include "nibblebench/gemm/mainloop/routed.hpp"

namespace nibblebench::moe::cuda {

template <int Shard>
const void* sm80_kernel(const gemm::KernelKey& key);

template <int Shard>
const void* sm90_kernel(const gemm::KernelKey& key);

/// A stable sort of the slots by expert, and the table of their token tiles.
struct Sort {
  gemm::Slots slots;
  int tile_tokens;
  int* tokens;  ///< Of each sorted row.
  int* rows;    ///< Of each slot, or −1.
  int* row_count;
  int* entry_count;
  gemm::ExpertRows* entries;
  int* stretch_counts;  ///< Scratch, [kMostStretches, experts].
};

/// `beside_pass` says that the kernel before is a pass over x, which started after all earlier work had ended. The two
/// may then run side by side.
void launch_sort(const Sort& sort, bool beside_pass, Stream stream);

/// y[token] = Σ over its slots of weight · outputs[rows[slot]]. The outputs' rows are padded to whole tiles.
void launch_combine(const gemm::Slots& slots, const int* rows, ConstView outputs, View y, Stream stream);

}  // namespace nibblebench::moe::cuda
