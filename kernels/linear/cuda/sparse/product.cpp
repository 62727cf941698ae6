#include "nibblebench/linear/cuda/sparse/product.hpp"

#include <fmt/format.h>

#include "nibblebench/common/for_each.hpp"
#include "nibblebench/common/pipeline/choose.hpp"
#include "nibblebench/core/errors.hpp"
#include "nibblebench/linear/cuda/packers.hpp"
#include "nibblebench/linear/cuda/sparse/kernels.hpp"
#include "nibblebench/linear/cuda/stages.hpp"

namespace nibblebench::linear::cuda::sparse {
namespace {

Kind kind_of(const DeviceInfo& info, const Problem& problem) {
  const Format& weights = problem.recipe.weights;
  if (!weights.quantized()) return Kind::half;
  if (weights.code == Code::integer) return weights.bits == 4 ? Kind::int4 : Kind::int8;
  return info.use_hopper() ? Kind::fp8 : Kind::fp8_as_bf16;
}

pipeline::Task task_of(const DeviceInfo& info, const Problem& problem) {
  const Kind kind = kind_of(info, problem);
  const double instructions = kind == Kind::int4 || kind == Kind::fp8_as_bf16 ? 16 : 4;
  return {info, problem.m, blocks_of(kind, problem.k, problem.n), {instructions}};
}

Prepared prepare_two_of_four(Device& device, const Problem& problem, const Quantized& weights, const Config& config) {
  const DeviceInfo& info = device.info();
  const Kind kind = kind_of(info, problem);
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
          .fp8_sums = kind == Kind::fp8,
          .config = text_of(tiling),
          .launch = launch};
}

// Packed, the tiles are followed by their row offsets and their columns.
Prepared prepare_tiles(Device& device, const Problem& problem, const Tiles& tiles) {
  const std::size_t offsets_at = tiles.values.bytes();
  const std::size_t columns_at = offsets_at + tiles.row_offsets.bytes();
  const Tensor packed = device.allocate(DType::u8, 1, static_cast<std::int64_t>(columns_at + tiles.columns.bytes()));
  const auto place = [&](std::size_t at, ConstView part) {
    device.copy({packed.row<std::byte>() + at, part.dtype, part.rows, part.cols}, part);
  };
  place(0, tiles.values);
  place(offsets_at, tiles.row_offsets);
  place(columns_at, tiles.columns);

  const Stages stages(device.info(), problem, Encoding::numbers);
  return {.weights = packed,
          .workspace_bytes = stages.workspace_bytes(),
          .launch = [=, info = device.info()](const Arguments& arguments, Stream stream) {
            const ProductInput input = stages.before(arguments, stream);
            const auto* bytes = arguments.weights.row<std::uint8_t>();
            launch_tiles(info,
                         {input.x,
                          reinterpret_cast<const std::int32_t*>(bytes + offsets_at),
                          reinterpret_cast<const std::int32_t*>(bytes + columns_at),
                          bytes,
                          arguments.y,
                          {{.sigmoid = stages.fuses_sigmoid(), .dtype = arguments.y.dtype}}},
                         input.stream);
            stages.after(arguments.y, arguments.y, stages.fuses_sigmoid(), stream);
          }};
}

}  // namespace

std::vector<Config> configs(const DeviceInfo& info, const Problem& problem) {
  std::vector<Config> all;
  if (problem.recipe.sparsity == Sparsity::block) return all;
  for (const pipeline::Tiling& tiling : ranked_tilings(task_of(info, problem))) all.push_back(text_of(tiling));
  return all;
}

Prepared prepare(Device& device, const Problem& problem, const Quantized& weights, const Config& config) {
  if (problem.recipe.sparsity != Sparsity::block) return prepare_two_of_four(device, problem, weights, config);
  if (!config.empty()) throw InputError(fmt::format("block sparsity has no configs, but was given '{}'", config));
  return prepare_tiles(device, problem, weights.tiles);
}

}  // namespace nibblebench::linear::cuda::sparse
