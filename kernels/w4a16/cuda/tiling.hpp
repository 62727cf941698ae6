// How a product is cut up for a GPU, and what each cut costs in threads and shared memory. Host code, tested anywhere.
#pragma once

#include <algorithm>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "nibblebench/common/divisor.hpp"
#include "nibblebench/w4a16/cuda/block_layout.hpp"

namespace nibblebench::w4a16::cuda {

enum class Kernel : std::uint8_t {
  gemv,   ///< A few tokens: weights go straight to registers.
  mma,    ///< Ampere and later.
  wgmma,  ///< Hopper.
};

/// One thread block's share of y, and how its K is divided.
struct Tiling {
  Kernel kernel = Kernel::gemv;
  int channels = kStripChannels;
  int tokens = 8;
  int k_groups = 1;  ///< Teams of warps in the block, which take turns along K.
  int split = 1;     ///< Blocks in a cluster, each with a range of K.
  int stages = 0;    ///< Steps that shared memory holds at once.
  bool multicast = false;
  bool evict_first = false;

  bool operator==(const Tiling&) const = default;
};

/// Such as "wgmma-128x64-k2-split2-stages6".
std::string text_of(const Tiling& tiling);
std::optional<Tiling> parse_tiling(std::string_view text);

/// Where a block keeps f32 partial sums until it adds them up: [source][pair of tokens][pair of channels], 16 bytes
/// each.
struct PartialLayout {
  int sources;
  int token_pairs;
  Divisor channel_pairs;

  /// The padding puts the four token pairs that a warp writes at once in different banks.
  [[nodiscard]] NIBBLEBENCH_HOST_DEVICE constexpr int row_bytes() const { return channel_pairs.value() * 16 + 32; }
  [[nodiscard]] NIBBLEBENCH_HOST_DEVICE constexpr int source_bytes() const { return token_pairs * row_bytes(); }
  [[nodiscard]] constexpr int bytes() const { return sources * source_bytes(); }

  [[nodiscard]] NIBBLEBENCH_HOST_DEVICE constexpr int offset(int source, int token_pair, int channel_pair) const {
    return source * source_bytes() + token_pair * row_bytes() + channel_pair * 16;
  }
};

/// The blocks of a cluster take a tile's token pairs in turn.
constexpr PartialLayout partial_layout(const Tiling& tiling) {
  return {tiling.split * tiling.k_groups, ceil_div(tiling.tokens / 2, tiling.split), Divisor(tiling.channels / 2)};
}

/// Orders tiles so that those that run together share operands in L2: down a band of tokens, then across the channels.
struct TileOrder {
  int count;
  int last_band;
  Divisor band_tiles;
  Divisor height;  ///< Of a band, in token tiles.
  Divisor last_height;

  struct Place {
    int token_tile;
    int channel_tile;
  };

  [[nodiscard]] NIBBLEBENCH_HOST_DEVICE constexpr Place place(int index) const {
    const int band = index / band_tiles;
    const int within = index % band_tiles;
    const Divisor rows = band == last_band ? last_height : height;
    return {band * height.value() + within % rows, within / rows};
  }
};

constexpr TileOrder tile_order(const Tiling& tiling, std::int64_t m, std::int64_t n) {
  constexpr int kBandTokens = 1024;
  const auto token_tiles = static_cast<int>(ceil_div(m, tiling.tokens));
  const auto channel_tiles = static_cast<int>(ceil_div(n, tiling.channels * (tiling.multicast ? 2 : 1)));
  const int height = std::min(token_tiles, kBandTokens / tiling.tokens);
  const int last_band = (token_tiles - 1) / height;
  return {token_tiles * channel_tiles, last_band, Divisor(height * channel_tiles), Divisor(height),
          Divisor(token_tiles - last_band * height)};
}

constexpr int kMmaWarps = 8;
constexpr int kMmaWarpChannels = 2 * kStripChannels;
constexpr int mma_stages(int tokens) { return tokens <= 32 ? 6 : 3; }

constexpr int gemv_most_warps(int channels, int tokens) { return channels * tokens <= 256 ? 16 : 8; }

constexpr int kWgmmaMostStages = 32;

/// The warpgroups whose registers fit an SM, when each sums `blocks` weight blocks for this many tokens.
constexpr int wgmma_most_groups(int tokens, int blocks) {
  const int sums = tokens * blocks / 2;
  if (sums > 32) return sums > 64 ? 2 : 3;
  if (sums > 8) return sums > 16 ? 4 : 5;
  return 6;
}

/// The weight blocks of each warpgroup: two when there would otherwise be too many warpgroups.
constexpr int wgmma_group_blocks(const Tiling& tiling) {
  return tiling.channels / kBlockChannels * tiling.k_groups > wgmma_most_groups(tiling.tokens, 1) ? 2 : 1;
}

/// Two warps load. Where they hand their registers to the others, that takes a whole warpgroup.
constexpr int wgmma_loader_threads(int tokens, int blocks) { return wgmma_most_groups(tokens, blocks) == 2 ? 128 : 64; }

constexpr int step_activation_bytes(int tokens) { return tokens * kStepInputs * 2; }

int threads_of(const Tiling& tiling);
int shared_bytes_of(const Tiling& tiling, const Blocks& blocks);

/// Whether a kernel exists for this tiling, fits the device, and has work for every part of the split.
bool is_legal(const Tiling& tiling, const DeviceInfo& info, const Blocks& blocks);

}  // namespace nibblebench::w4a16::cuda
