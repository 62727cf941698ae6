#include "nibblebench/common/pipeline/estimate.hpp"

#include <cmath>

#include "nibblebench/common/pipeline/schedule.hpp"

namespace nibblebench::pipeline {

double estimate_microseconds(const Tiling& t, const Task& task) {
  const double tiles = tile_order(t, task.m, std::int64_t{task.blocks.channel_blocks} * kBlockChannels).count;
  const int processors = t.split > 2 ? task.info.processors * 10 / 11 : task.info.processors;
  const double per_processor = tiles * t.split / processors;
  const double rounds = t.kernel == Kernel::balanced ? per_processor : std::ceil(per_processor);
  const double warps = threads_of(t) / 32.0 * (is_persistent(t.kernel) ? 1 : rounds);
  const double quarter = std::max(1.05 * t.tokens, 0.7 * t.tokens + 1.9 * task.format.decode_instructions + 4);
  const double step = t.channels / 64.0 * 4 * quarter * (1 + 1.5 / warps) + 0.8 * t.tokens;
  const double tail = t.channels * t.tokens * (t.kernel == Kernel::persistent ? 0.1 : 0.2) + 100.0 * t.split;
  return (rounds * ceil_div(task.blocks.steps, t.split) * step + tail + (t.kernel == Kernel::gemv ? 0 : 2000)) / 1700;
}

}  // namespace nibblebench::pipeline
