#include "nibblebench/linear/cuda/sparse/product.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "nibblebench/common/for_each.hpp"
#include "nibblebench/core/errors.hpp"
#include "nibblebench/linear/cuda/sparse/kernels.hpp"
#include "nibblebench/linear/cuda/sparse/tile_packing.hpp"
#include "nibblebench/linear/cuda/sparse/two_of_four.hpp"
#include "nibblebench/linear/cuda/stages.hpp"

namespace nibblebench::linear::cuda::sparse {
namespace {

constexpr std::string_view kGemv = "tiles-gemv";
constexpr std::string_view kOneRow = "tiles-one-row";
constexpr std::string_view kFourRows = "tiles-four-rows";

// The preferred first. Four rows load all of x, and need enough work to fill half of the GPU.
std::vector<Config> tile_configs(const DeviceInfo& info, const Problem& problem) {
  std::vector<Config> all;
  if (problem.m <= kMostTileGemvTokens) all.emplace_back(kGemv);
  all.emplace_back(kOneRow);
  if (!info.use_hopper()) return all;
  const std::int64_t blocks = ceil_div(problem.n, kSharedTileChannels) * ceil_div(problem.m, kSharedTileTokens);
  const bool shares = problem.m > kSharedTileTokens / 2 && 2 * blocks >= info.processors && problem.density >= 0.2;
  all.emplace(shares ? all.begin() : all.end(), kFourRows);
  return all;
}

void multiply(const DeviceInfo& info, const TileCall& call, const Config& config, Stream stream) {
  if (config == kGemv) return launch_tiles_gemv(call, stream);
  config == kFourRows ? launch_shared_tiles(call, stream) : launch_tiles(info, call, stream);
}

// Packed, the tiles are followed by their row offsets and their columns.
Prepared prepare_tiles(Device& device, const Problem& problem, const Tiles& tiles, const Config& config) {
  const std::size_t offsets_at = tiles.values.bytes();
  const std::size_t columns_at = offsets_at + tiles.row_offsets.bytes();
  const Tensor packed = device.allocate(DType::u8, 1, static_cast<std::int64_t>(columns_at + tiles.columns.bytes()));
  const auto place = [&](std::size_t at, ConstView part) {
    device.copy({packed.row<std::byte>() + at, part.dtype, part.rows, part.cols}, part);
  };
  for_each_on_cuda(device.stream(), tiles.values.rows, kBlockSide / 2,
                   PackTilePair{tiles.values, packed.row<std::uint8_t>()});
  place(offsets_at, tiles.row_offsets);
  place(columns_at, tiles.columns);

  const Stages stages(device.info(), problem, Encoding::numbers);
  return {.weights = packed,
          .workspace_bytes = stages.workspace_bytes(),
          .config = config,
          .launch = [=, info = device.info()](const Arguments& arguments, Stream stream) {
            const ProductInput input = stages.before(arguments, stream);
            const auto* bytes = arguments.weights.row<std::uint8_t>();
            const TileCall call{input.x,
                                reinterpret_cast<const std::int32_t*>(bytes + offsets_at),
                                reinterpret_cast<const std::int32_t*>(bytes + columns_at),
                                bytes,
                                arguments.y,
                                {{.sigmoid = stages.fuses_sigmoid(), .dtype = arguments.y.dtype}}};
            multiply(info, call, config, input.stream);
            stages.after(arguments.y, arguments.y, stages.fuses_sigmoid(), stream);
          }};
}

}  // namespace

std::vector<Config> configs(const DeviceInfo& info, const Problem& problem) {
  return problem.recipe.sparsity == Sparsity::block ? tile_configs(info, problem) : two_of_four_configs(info, problem);
}

Prepared prepare(Device& device, const Problem& problem, const Quantized& weights, const Config& config) {
  if (problem.recipe.sparsity != Sparsity::block) return prepare_two_of_four(device, problem, weights, config);
  const std::vector<Config> legal = tile_configs(device.info(), problem);
  if (!config.empty() && std::ranges::count(legal, config) == 0) {
    throw InputError(fmt::format("'{}' is not a legal config for block sparsity on {}", config, device.info().name));
  }
  return prepare_tiles(device, problem, weights.tiles, config.empty() ? legal.front() : config);
}

}  // namespace nibblebench::linear::cuda::sparse
