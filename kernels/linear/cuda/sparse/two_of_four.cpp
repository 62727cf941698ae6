#include "nibblebench/linear/cuda/sparse/two_of_four.hpp"

#include "nibblebench/common/for_each.hpp"
#include "nibblebench/common/pipeline/choose.hpp"
#include "nibblebench/linear/cuda/loop_layer.hpp"
#include "nibblebench/linear/cuda/packers.hpp"
#include "nibblebench/linear/cuda/sparse/kernels.hpp"

namespace nibblebench::linear::cuda::sparse {
namespace {

// Goes before a tiling that runs on the fp8 tensor cores.
constexpr std::string_view kFp8Prefix = "fp8-";

// The kinds that can hold the problem's weights, the preferred first.
std::vector<Kind> kinds_of(const DeviceInfo& info, const Problem& problem) {
  const Format& weights = problem.recipe.weights;
  if (!weights.quantized()) return {Kind::half};
  if (weights.code == Code::integer) return {weights.bits == 4 ? Kind::int4 : Kind::int8};
  return info.use_hopper() ? std::vector{Kind::fp8, Kind::fp8_as_bf16} : std::vector{Kind::fp8_as_bf16};
}

pipeline::Task task_of(const DeviceInfo& info, const Problem& problem, Kind kind) {
  const double instructions = kind == Kind::int4 || kind == Kind::fp8_as_bf16 ? 16 : 4;
  return {info,
          problem.m,
          blocks_of(kind, problem.k, problem.n),
          {.decode_instructions = instructions, .most_groups = most_groups(kind), .sparse = true}};
}

Config prefix_of(Kind kind) { return Config(kind == Kind::fp8 ? kFp8Prefix : ""); }

// A config that names a kind which the problem cannot have keeps its prefix, and so is refused as a tiling.
Kind kind_for(const DeviceInfo& info, const Problem& problem, const Config& config) {
  const std::vector<Kind> kinds = kinds_of(info, problem);
  return config.empty() || config.starts_with(kFp8Prefix) ? kinds.front() : kinds.back();
}

Tensor pack(Device& device, const QuantizedView& weights, Kind kind, const pipeline::Blocks& blocks, bool scaled) {
  const std::int64_t scales = scaled ? blocks.channel_blocks * pipeline::kBlockChannels : 0;
  Tensor packed = device.allocate(DType::u8, 1, static_cast<std::int64_t>(blocks.bytes() + scales * sizeof(float)));
  auto* bytes = packed.row<std::uint8_t>();
  for_each_on_cuda(device.stream(), std::int64_t{blocks.channel_blocks} * pipeline::kStripsPerBlock,
                   std::int64_t{blocks.steps} * 32, PackLane{weights, kind, blocks, bytes});
  for_each_on_cuda(device.stream(), 1, scales,
                   PackChannelScale{weights, reinterpret_cast<float*>(bytes + blocks.bytes())});
  return packed;
}

}  // namespace

std::vector<Config> two_of_four_configs(const DeviceInfo& info, const Problem& problem) {
  std::vector<Config> all;
  for (const Kind kind : kinds_of(info, problem)) {
    for (const pipeline::Tiling& tiling : ranked_tilings(task_of(info, problem, kind))) {
      all.push_back(prefix_of(kind) + text_of(tiling));
    }
  }
  return all;
}

Prepared prepare_two_of_four(Device& device, const Problem& problem, const Quantized& weights, const Config& config) {
  const DeviceInfo& info = device.info();
  const Kind kind = kind_for(info, problem, config);
  const pipeline::Task task = task_of(info, problem, kind);
  const Config prefix = prefix_of(kind);
  const pipeline::Tiling tiling =
      choose_tiling(task, config.size() > prefix.size() ? config.substr(prefix.size()) : config);
  const bool scaled = problem.activations().quantized();
  const auto multiply = [=](const pipeline::Operands& operands, const Finishing& finishing, Stream stream) {
    const Call call{info, kind, operands, {finishing}, tiling};
    is_wgmma(tiling.kernel) ? launch_wgmma(call, stream) : launch_mma(call, stream);
  };
  Prepared prepared = layer_around({pack(device, view_of(weights), kind, task.blocks, scaled), task.blocks, scaled,
                                    multiplies_bytes(kind) ? Encoding::bytes : Encoding::numbers, tiling, multiply},
                                   info, problem);
  prepared.rounding = kind == Kind::int4 ? Rounding::once : Rounding::none;
  prepared.fp8_sums = kind == Kind::fp8;
  prepared.config.insert(0, prefix);
  return prepared;
}

}  // namespace nibblebench::linear::cuda::sparse
