#include "nibblebench/linear/cuda/sparse/product.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "nibblebench/common/for_each.hpp"
#include "nibblebench/common/pipeline/choose.hpp"
#include "nibblebench/core/errors.hpp"
#include "nibblebench/linear/cuda/packers.hpp"
#include "nibblebench/linear/cuda/sparse/kernels.hpp"
#include "nibblebench/linear/cuda/sparse/tile_packing.hpp"
#include "nibblebench/linear/cuda/stages.hpp"

namespace nibblebench::linear::cuda::sparse {
namespace {

Kind kind_of(const Problem& problem) {
  const Format& weights = problem.recipe.weights;
  if (!weights.quantized()) return Kind::half;
  if (weights.code == Code::integer) return weights.bits == 4 ? Kind::int4 : Kind::int8;
  return Kind::fp8_as_bf16;
}

pipeline::Task task_of(const DeviceInfo& info, const Problem& problem) {
  const Kind kind = kind_of(problem);
  const double instructions = kind == Kind::int4 || kind == Kind::fp8_as_bf16 ? 16 : 4;
  return {info, problem.m, blocks_of(kind, problem.k, problem.n), {instructions}};
}

Prepared prepare_two_of_four(Device& device, const Problem& problem, const Quantized& weights, const Config& config) {
  const DeviceInfo& info = device.info();
  const Kind kind = kind_of(problem);
  const pipeline::Blocks blocks = blocks_of(kind, problem.k, problem.n);
  const pipeline::Tiling tiling = pipeline::choose_tiling(task_of(info, problem), config);
  const Stages stages(info, problem, multiplies_bytes(kind) ? Encoding::bytes : Encoding::numbers);

  const std::int64_t scales = problem.activations().quantized() ? blocks.channel_blocks * pipeline::kBlockChannels : 0;
  const Tensor packed =
      device.allocate(DType::u8, 1, static_cast<std::int64_t>(blocks.bytes() + scales * sizeof(float)));
  auto* bytes = packed.row<std::uint8_t>();
  for_each_on_cuda(device.stream(), std::int64_t{blocks.channel_blocks} * pipeline::kStripsPerBlock,
                   std::int64_t{blocks.steps} * 32, PackLane{view_of(weights), kind, blocks, bytes});
  for_each_on_cuda(device.stream(), 1, scales,
                   PackChannelScale{view_of(weights), reinterpret_cast<float*>(bytes + blocks.bytes())});

  const auto launch = [=](const Arguments& arguments, Stream stream) {
    const ProductInput input = stages.before(arguments, stream);
    const auto* first_block = arguments.weights.row<std::uint8_t>();
    const auto* channel_scales = scales > 0 ? reinterpret_cast<const float*>(first_block + blocks.bytes()) : nullptr;
    const Call call{info,
                    kind,
                    {pipeline::in_16_bit_units(input.x), first_block, blocks, arguments.y,
                     arguments.workspace.row<std::byte>() + stages.workspace_bytes()},
                    {{channel_scales, input.token_scales, stages.fuses_sigmoid(), arguments.y.dtype}},
                    tiling};
    is_wgmma(tiling.kernel) ? launch_wgmma(call, input.stream) : launch_mma(call, input.stream);
    stages.after(arguments.y, arguments.y, stages.fuses_sigmoid(), stream);
  };
  const bool hands_over = tiling.kernel == pipeline::Kernel::balanced;
  return {.weights = packed,
          .workspace_bytes = stages.workspace_bytes() + (hands_over ? pipeline::workspace_bytes(info, problem.m) : 0),
          .rounding = kind == Kind::int4 ? Rounding::once : Rounding::none,
          .config = text_of(tiling),
          .launch = launch};
}

constexpr std::string_view kOneRow = "tiles-one-row";
constexpr std::string_view kFourRows = "tiles-four-rows";

// The preferred first. Four rows load all of x, and need enough work to fill half of the GPU.
std::vector<Config> tile_configs(const DeviceInfo& info, const Problem& problem) {
  if (!info.use_hopper()) return {Config(kOneRow)};
  const std::int64_t blocks = ceil_div(problem.n, kSharedTileChannels) * ceil_div(problem.m, kSharedTileTokens);
  const bool shares = problem.m > kSharedTileTokens / 2 && 2 * blocks >= info.processors && problem.density >= 0.2;
  return {Config(shares ? kFourRows : kOneRow), Config(shares ? kOneRow : kFourRows)};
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
            config == kFourRows ? launch_shared_tiles(call, input.stream) : launch_tiles(info, call, input.stream);
            stages.after(arguments.y, arguments.y, stages.fuses_sigmoid(), stream);
          }};
}

}  // namespace

std::vector<Config> configs(const DeviceInfo& info, const Problem& problem) {
  if (problem.recipe.sparsity == Sparsity::block) return tile_configs(info, problem);
  std::vector<Config> all;
  for (const pipeline::Tiling& tiling : ranked_tilings(task_of(info, problem))) all.push_back(text_of(tiling));
  return all;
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
