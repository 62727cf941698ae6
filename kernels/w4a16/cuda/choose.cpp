#include "nibblebench/w4a16/cuda/choose.hpp"

#include <fmt/format.h>

#include <bit>

#include "nibblebench/core/errors.hpp"

namespace nibblebench::w4a16::cuda {
namespace {

template <class Visit>
void for_each_candidate(const DeviceInfo& info, const Blocks& blocks, std::int64_t m, const Visit& visit) {
  const auto offer = [&](const Tiling& tiling) {
    if (is_legal(tiling, info, blocks)) visit(tiling);
  };
  const auto tokens = static_cast<int>(std::bit_ceil(static_cast<unsigned>(std::clamp<std::int64_t>(m, 8, 128))));
  if (m <= 16) {
    for (const int channels : {16, 32, 64}) {
      for (const int warps : {1, 4, 8, 16}) offer({Kernel::gemv, channels, tokens, warps});
    }
  }
  if (info.use_hopper()) {
    for (const int channels : {64, 128, 192, 256}) {
      for (const int k_groups : {1, 2}) {
        for (const int split : {1, 2, 3}) offer({Kernel::wgmma, channels, tokens, k_groups, split, 4 * k_groups});
      }
    }
  } else if (m > 16) {
    const int mma_tokens = std::min(tokens, 64);
    for (const int channels : {64, 128, 256}) {
      offer({Kernel::mma, channels, mma_tokens, 256 / channels, 1, mma_stages(mma_tokens)});
    }
  }
}

double estimate(const Tiling& t, const DeviceInfo& info, const Blocks& blocks, std::int64_t m) {
  const std::int64_t count = tile_order(t, m, std::int64_t{blocks.channel_blocks} * kBlockChannels).count * t.split;
  const double work = t.channels * (t.tokens + 32.0) * (1 + 64.0 / threads_of(t)) * (blocks.steps / t.split + 4);
  return static_cast<double>(ceil_div(count, info.processors)) * work;
}

}  // namespace

std::vector<Tiling> ranked_tilings(const DeviceInfo& info, const Blocks& blocks, std::int64_t m) {
  std::vector<Tiling> tilings;
  for_each_candidate(info, blocks, m, [&](const Tiling& tiling) { tilings.push_back(tiling); });
  std::ranges::stable_sort(tilings, {}, [&](const Tiling& tiling) { return estimate(tiling, info, blocks, m); });
  return tilings;
}

Tiling choose_tiling(const DeviceInfo& info, const Blocks& blocks, std::int64_t m, std::string_view config) {
  if (config.empty()) return ranked_tilings(info, blocks, m).at(0);
  const std::optional<Tiling> tiling = parse_tiling(config);
  if (!tiling || !is_legal(*tiling, info, blocks)) {
    throw InputError(fmt::format("'{}' is not a w4a16 config for this layer on {}", config, info.name));
  }
  return *tiling;
}

}  // namespace nibblebench::w4a16::cuda
