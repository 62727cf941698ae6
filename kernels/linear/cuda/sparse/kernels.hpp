// The launchers of the sparse products. Their caller has checked the arguments.
#pragma once

#include "nibblebench/common/pipeline/tiling.hpp"
#include "nibblebench/linear/cuda/finishing.hpp"
#include "nibblebench/linear/cuda/sparse/packing.hpp"

namespace nibblebench::linear::cuda::sparse {

struct Parameters {
  Finishing finishing;
};

struct Call {
  const DeviceInfo& info;
  Kind kind;
  pipeline::Operands operands;
  Parameters parameters;
  pipeline::Tiling tiling;
};

/// With fp8 operands a warpgroup holds a step's sums beside the whole ones.
constexpr int most_groups(Kind kind) { return kind == Kind::fp8 ? 2 : 4; }

void launch_mma(const Call& call, Stream stream);
void launch_wgmma(const Call& call, Stream stream);

/// Block-CSR weights, and a product with them.
struct TileCall {
  ConstView x;  ///< With aligned rows.
  const std::int32_t* row_offsets;
  const std::int32_t* columns;
  const std::uint8_t* values;
  View y;
  Parameters parameters;
};

void launch_tiles(const DeviceInfo& info, const TileCall& call, Stream stream);

void launch_tiles_gemv(const TileCall& call, Stream stream);
constexpr int kMostTileGemvTokens = 16;

/// On Hopper, where a thread block takes this much of y.
void launch_shared_tiles(const TileCall& call, Stream stream);
constexpr int kSharedTileChannels = 256;
constexpr int kSharedTileTokens = 128;

}  // namespace nibblebench::linear::cuda::sparse
