// Finds the GPU's kernels. They are compiled in shards, each with every few decoders, so that no file takes long.
#pragma once

#include <array>
#include <cstdint>
#include <utility>

#include "nibblebench/core/tensor.hpp"
#include "nibblebench/gemm/heuristics/tiling.hpp"
#include "nibblebench/gemm/layout.hpp"

namespace nibblebench::gemm {

struct KernelKey {
  int decoder;
  Tiling tiling;
  bool scales_sums = false;  ///< See the function of that name.
};

/// Which shard has a decoder's kernels is its place modulo their number. finder<Shard>() gives that shard's function.
template <int Shards, class Finder>
const void* ask_shard(const KernelKey& key, const Finder& finder) {
  return [&]<int... Shard>(std::integer_sequence<int, Shard...>) {
    const std::array<const void* (*)(const KernelKey&), Shards> shards{finder.template operator()<Shard>()...};
    return shards[key.decoder % Shards](key);
  }(std::make_integer_sequence<int, Shards>());
}

/// For a legal tiling.
const void* kernel_for(const KernelKey& key);

template <int Shard>
const void* sm80_kernel(const KernelKey& key);

template <int Shard>
const void* sm90_kernel(const KernelKey& key);

const void* ss_kernel(Input input);

/// to[m, k] = x[m, order[k]] for k < `inputs`, and 0 beyond or where order[k] is negative. A null order is the
/// identity. `to` has aligned rows.
void launch_gather(ConstView x, const std::int32_t* order, std::int64_t inputs, View to, Stream stream);

namespace block_sparse {

struct Operands {
  ConstView x;  ///< With aligned rows.
  const std::int32_t* row_offsets;
  const std::int32_t* columns;
  const std::uint8_t* values;
  View y;
  EpilogueParams epilogue;
};

void launch_gemv(const Operands& operands, Stream stream);
void launch_one_row(const DeviceInfo& info, const Operands& operands, Stream stream);
void launch_four_rows(const Operands& operands, Stream stream);

}  // namespace block_sparse
}  // namespace nibblebench::gemm
