// A layer around the shared main loop, whatever the format of its weights.
#pragma once

#include <functional>

#include "nibblebench/common/pipeline/tiling.hpp"
#include "nibblebench/linear/cuda/finishing.hpp"
#include "nibblebench/linear/cuda/passes.hpp"
#include "nibblebench/linear/linear.hpp"

namespace nibblebench::linear::cuda {

struct LoopProduct {
  Tensor weights;  ///< The blocks, and then any scales per channel.
  pipeline::Blocks blocks;
  bool has_channel_scales = false;
  Encoding encoding = Encoding::numbers;
  pipeline::Tiling tiling;
  std::function<void(const pipeline::Operands&, const Finishing&, Stream)> multiply;
};

/// Puts the problem's other stages around the product. The result's config is the tiling.
Prepared layer_around(const LoopProduct& product, const DeviceInfo& info, const Problem& problem);

}  // namespace nibblebench::linear::cuda
