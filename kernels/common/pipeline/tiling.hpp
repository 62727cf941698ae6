// How a product is cut up for a GPU, and what each cut needs in threads and memory. Host code, tested anywhere.
#pragma once

#include <algorithm>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "nibblebench/common/divisor.hpp"
#include "nibblebench/common/pipeline/operands.hpp"
#include "nibblebench/core/target.hpp"

namespace nibblebench::pipeline {

enum class Kernel : std::uint8_t {
  gemv,        ///< A few tokens: weights go straight to registers. Only some formats have one.
  mma,         ///< Ampere and later.
  wgmma,       ///< Hopper: a cluster of blocks for each tile.
  persistent,  ///< Hopper: a block for each SM, which takes whole tiles in turn.
  balanced,    ///< As `persistent`, but the last tiles are cut along K so that all SMs finish together.
};

constexpr bool is_wgmma(Kernel kernel) { return kernel >= Kernel::wgmma; }
NIBBLEBENCH_HOST_DEVICE constexpr bool is_persistent(Kernel kernel) { return kernel >= Kernel::persistent; }

/// A tile of y, and how its K is divided.
struct Tiling {
  Kernel kernel = Kernel::gemv;
  int channels = kStripChannels;
  int tokens = 8;
  int k_groups = 1;  ///< Teams of warps in a block, which take turns along K.
  int split = 1;     ///< Blocks in a cluster, each with a range of K.
  int stages = 0;    ///< Steps that shared memory holds at once.

  bool operator==(const Tiling&) const = default;
};

/// Such as "wgmma-128x64-k2-split2-stages6".
std::string text_of(const Tiling& tiling);
std::optional<Tiling> parse_tiling(std::string_view text);

/// What the choice of a tiling needs to know about a format.
struct FormatTraits {
  double decode_instructions = 26;  ///< For a warp's quarter of a step.
  int most_groups = 4;              ///< The format's kMostGroups.
  bool has_gemv = false;
};

/// One product on one device.
struct Task {
  const DeviceInfo& info;
  std::int64_t m;
  Blocks blocks;
  FormatTraits format;
  bool ragged_rows = false;  ///< x's rows are not a multiple of 128 bytes long, which doubles the cost of loading them.
};

/// Where a block keeps f32 partial sums until it adds them: [source][pair of tokens][pair of channels], 16 bytes each.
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

constexpr int kGemvMostWarps = 16;

/// A thread's allowance, which decides how many warps an SM holds.
constexpr int gemv_registers(int channels, int tokens) {
  if (channels * tokens == 128) return 48;
  return channels * tokens == 256 ? 72 : 96;
}

constexpr int kMmaWarps = 8;
constexpr int kMmaWarpChannels = 2 * kStripChannels;
constexpr int mma_stages(int tokens) { return tokens <= 32 ? 6 : 3; }

constexpr int kWgmmaMostStages = 16;
constexpr int kWgmmaBarrierBytes = 1024;  ///< Keeps what follows aligned for its swizzle.
constexpr int kLargestTile = 256 * 128;

/// The warpgroups whose registers fit an SM, when each sums `blocks` weight blocks for this many tokens.
constexpr int wgmma_most_groups(int tokens, int blocks) {
  const int sums = tokens * blocks / 2;
  if (sums > 32) return sums > 64 ? 2 : 3;
  return sums > 8 ? 4 : 6;
}

/// The weight blocks of each warpgroup. The largest tile has two warpgroups of two.
constexpr int wgmma_group_blocks(const Tiling& tiling) {
  return tiling.tokens == 128 && tiling.channels / kBlockChannels * tiling.k_groups == 4 ? 2 : 1;
}

/// Two warps load. Where they hand their registers to the others, that takes a whole warpgroup.
constexpr int wgmma_loader_threads(int blocks) { return blocks == 2 ? 128 : 64; }

/// A balanced kernel's workspace is, for each SM, a flag for every warp; then for each SM one tile of sums.
constexpr int kHandoverFlags = 32;
constexpr int kFewestBalancedTokens = 16;

/// Enough for any tiling of up to m tokens.
std::size_t workspace_bytes(const DeviceInfo& info, std::int64_t m);

int threads_of(const Tiling& tiling);
int shared_bytes_of(const Tiling& tiling, const Blocks& blocks);

/// Whether a kernel exists for this tiling, fits the device and the workspace, and has work for every part of a split.
bool is_legal(const Tiling& tiling, const Task& task);

}  // namespace nibblebench::pipeline
