// Where a layout's parts lie in its packed bytes on a GPU: the tiles of every matrix, then their scales.
#pragma once

#include <optional>

#include "nibblebench/gemm/formats/format.hpp"
#include "nibblebench/gemm/gemm.hpp"
#include "nibblebench/gemm/heuristics/tiling.hpp"

namespace nibblebench::gemm::cuda {

struct Packing {
  int decoder = 0;  ///< Its place in AllDecoders.
  DecoderTraits traits;
  bool has_prescale = false;
  Geometry geometry;
  WeightTiles tiles;
  std::size_t scales_at = 0;  ///< Those of the channels, or of the blocks.
  BlockScales block_scales;   ///< With no addresses.
  std::size_t bytes = 0;
};

/// Nothing if no format holds the layout, as for block sparsity.
std::optional<Packing> find_packing(const Layout& layout);

/// Throws InputError instead.
Packing packing_of(const Layout& layout);

Task task_of(const DeviceInfo& info, const Layout& layout, const Packing& packing, const Call& call);

Params params_of(const Layout& layout, const Packing& packing, const Arguments& arguments);

/// Throws InputError for a config that is not legal.
Tiling tiling_for(const Task& task, const Layout& layout, const Call& call, std::string_view config);

/// Whether the kernel scales each k-tile's sums, and so does not round the weights. With more tokens than 8 it would
/// run out of registers.
inline bool scales_sums(const Layout& layout, const Packing& packing, const Tiling& tiling) {
  return tiling.kernel == Kernel::gemv && tiling.tokens <= 8 && packing.traits.gemv_scales_sums &&
         !layout.format.has_shifts();
}

Choice choice_of(const DeviceInfo& info, const Layout& layout, const Packing& packing, const Tiling& tiling);

/// The columns of a copy of x, where its order or alignment does not suit the kernels; otherwise 0.
std::int64_t gathered_columns(const Layout& layout, ConstView x);

}  // namespace nibblebench::gemm::cuda
