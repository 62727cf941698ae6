#include "nibblebench/linear/cuda/loop_layer.hpp"

#include "nibblebench/linear/cuda/stages.hpp"

namespace nibblebench::linear::cuda {

Prepared layer_around(const LoopProduct& product, const DeviceInfo& info, const Problem& problem) {
  const Stages stages(info, problem, product.encoding);
  const auto launch = [stages, blocks = product.blocks, scaled = product.has_channel_scales,
                       multiply = product.multiply](const Arguments& arguments, Stream stream) {
    const ProductInput input = stages.before(arguments, stream);
    const auto* weights = arguments.weights.row<std::uint8_t>();
    const auto* channel_scales = scaled ? reinterpret_cast<const float*>(weights + blocks.bytes()) : nullptr;
    multiply({pipeline::in_16_bit_units(input.x), weights, blocks, arguments.y,
              arguments.workspace.row<std::byte>() + stages.workspace_bytes()},
             {channel_scales, input.token_scales, stages.fuses_sigmoid(), arguments.y.dtype}, input.stream);
    stages.after(arguments.y, arguments.y, stages.fuses_sigmoid(), stream);
  };
  // A layer serves one M, so it needs room to hand sums over only if its own tiling does that.
  const bool hands_over = product.tiling.kernel == pipeline::Kernel::balanced;
  return {.weights = product.weights,
          .workspace_bytes = stages.workspace_bytes() + (hands_over ? pipeline::workspace_bytes(info, problem.m) : 0),
          .config = text_of(product.tiling),
          .launch = launch};
}

}  // namespace nibblebench::linear::cuda
