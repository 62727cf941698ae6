#include "nibblebench/linear/cuda/wide_product.hpp"

#include "nibblebench/common/for_each.hpp"
#include "nibblebench/linear/cuda/packers.hpp"
#include "nibblebench/linear/cuda/stages.hpp"
#include "nibblebench/linear/cuda/wide.hpp"

namespace nibblebench::linear::cuda {

double wide_efficiency(const DeviceInfo& info, const Problem& problem) {
  const std::int64_t tiles = ceil_div(problem.m, wide::kPairTokens) * ceil_div(problem.n, wide::kTileChannels);
  const auto slots = static_cast<double>(round_up(tiles, std::max(info.processors / 2, 1)));
  return static_cast<double>(problem.m * problem.n) / (slots * wide::kPairTokens * wide::kTileChannels);
}

Prepared prepare_wide_product(Device& device, const Problem& problem, const Quantized& weights) {
  const bool fp8 = problem.recipe.weights.code == Code::e4m3;
  const std::int64_t channels = round_up(problem.n, wide::kTileChannels);
  const std::int64_t steps = ceil_div(problem.k, wide::kStepInputs);
  const std::int64_t scales_at = channels * steps * wide::kStepInputs;
  const Tensor packed = device.allocate(DType::u8, 1, scales_at + channels * size_of(DType::f32));
  auto* bytes = packed.row<std::uint8_t>();
  for_each_on_cuda(device.stream(), channels, steps * 8,
                   wide::PackChunk{weights.codes, steps, bytes, fp8 ? std::uint8_t{0} : std::uint8_t{0x80}});
  for_each_on_cuda(device.stream(), 1, channels,
                   PackChannelScale{view_of(weights), reinterpret_cast<float*>(bytes + scales_at)});

  const Stages stages(device.info(), problem, Encoding::bytes);
  return {.weights = packed,
          .workspace_bytes = stages.workspace_bytes(),
          .fp8_sums = fp8,
          .launch = [stages, scales_at, fp8, info = device.info()](const Arguments& arguments, Stream stream) {
            const ProductInput input = stages.before(arguments, stream);
            const auto* codes = arguments.weights.row<std::uint8_t>();
            const Finishing finishing{reinterpret_cast<const float*>(codes + scales_at), input.token_scales,
                                      stages.fuses_sigmoid(), arguments.y.dtype};
            wide::launch_product(info, input.x, codes, finishing, arguments.y, input.stream,
                                 fp8 ? DType::e4m3 : DType::i8);
            stages.after(arguments.y, arguments.y, finishing.sigmoid, stream);
          }};
}

}  // namespace nibblebench::linear::cuda
