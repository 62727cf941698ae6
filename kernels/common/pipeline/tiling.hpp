// How a product is cut up for a GPU, and what each cut needs in threads and memory. Host code, tested anywhere.
#pragma once

#include <algorithm>
#include <array>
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
  balanced,    ///< As `persistent`, but the last tiles, or all if they are few, are cut along K into even shares.
};

constexpr bool is_wgmma(Kernel kernel) { return kernel >= Kernel::wgmma; }
NIBBLEBENCH_HOST_DEVICE constexpr bool is_persistent(Kernel kernel) { return kernel >= Kernel::persistent; }

/// A tile of y, and how its K is divided.
struct Tiling {
  Kernel kernel = Kernel::gemv;
  int channels = kStripChannels;
  int tokens = 8;
  int k_groups = 1;     ///< Teams of warps in a block, which take turns along K.
  int split = 1;        ///< Blocks in a cluster, each with a range of K.
  int stages = 0;       ///< Steps that shared memory holds at once.
  bool direct = false;  ///< The largest persistent tiles may store y from registers, to leave room for a stage more.

  bool operator==(const Tiling&) const = default;
};

/// Whether outputs pass through a tile of shared memory that is kept for them.
NIBBLEBENCH_HOST_DEVICE constexpr bool stages_outputs(const Tiling& tiling) {
  return is_persistent(tiling.kernel) && !tiling.direct;
}

/// Such as "wgmma-128x64-k2-split2-stages6".
std::string text_of(const Tiling& tiling);
std::optional<Tiling> parse_tiling(std::string_view text);

/// By the registers and instructions that it takes.
enum class DecoderSize : std::uint8_t { small, medium, large };

/// What the choice of a tiling needs to know about a format.
struct FormatTraits {
  double decode_instructions = 26;  ///< For a warp's quarter of a step.
  int most_groups = 4;              ///< The format's kMostGroups.
  bool has_gemv = false;
  bool all_widths = false;                         ///< The format's kAllWidths.
  bool sparse = false;                             ///< Its multiplies take half the time.
  DecoderSize decoder_size = DecoderSize::medium;  ///< The format's kDecoderSize.
  bool widest = false;                             ///< The format's kWidest.

  bool operator==(const FormatTraits&) const = default;
};

/// One product on one device.
struct Task {
  const DeviceInfo& info;
  std::int64_t m;
  Blocks blocks;
  FormatTraits format;
  bool ragged_rows = false;  ///< x's rows are not a multiple of 128 bytes long, which doubles the cost of loading them.
  bool split_sectors = false;  ///< Nor of 32, which triples it.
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

/// A thread's allowance, which decides how many warps an SM holds. Each is what the kernel takes, rounded up to 8.
constexpr int gemv_registers(int channels, int tokens, DecoderSize decoder = DecoderSize::medium) {
  constexpr std::array<std::array<int, 4>, 3> kByTile{{{48, 64, 72, 88}, {48, 72, 72, 96}, {56, 80, 80, 112}}};
  return kByTile.at(static_cast<std::size_t>(decoder)).at((tokens > 8 ? 2 : 0) + (channels > kStripChannels ? 1 : 0));
}

constexpr int kMmaWarps = 8;
constexpr int kMmaWarpChannels = 2 * kStripChannels;
constexpr int mma_stages(int tokens) { return tokens <= 32 ? 6 : 3; }

constexpr int kWgmmaMostStages = 16;
constexpr int kWgmmaBarrierBytes = 1024;  ///< Keeps what follows aligned for its swizzle.
constexpr int kLargestTile = 256 * 128;

/// The tokens of a tile. Each is a kernel for every format that has it, so most have only the powers of two up to 128.
inline constexpr std::array kWgmmaWidths{8, 16, 32, 48, 64, 80, 96, 112, 128, 144, 160, 176, 192, 208, 224, 240, 256};
constexpr bool is_basic_width(int tokens) { return 128 % tokens == 0; }
constexpr bool has_width(int tokens, bool all_widths, bool widest) {
  return is_basic_width(tokens) || all_widths || (widest && tokens == kWgmmaWidths.back());
}

/// The warpgroups whose registers fit an SM, when each sums `blocks` weight blocks for this many tokens.
constexpr int wgmma_most_groups(int tokens, int blocks) {
  const int sums = tokens * blocks / 2;
  if (sums > 32) return sums > 96 || blocks > 1 ? 2 : 3;
  return sums > 8 ? 4 : 6;
}

/// The weight blocks of each warpgroup: two where the registers of four warpgroups would not fit. The widths between
/// these would gain nothing from it.
constexpr int wgmma_group_blocks(const Tiling& tiling) {
  return (tiling.tokens == 96 || tiling.tokens == 128) && tiling.channels / kBlockChannels * tiling.k_groups == 4 ? 2
                                                                                                                  : 1;
}

/// Whether the warps that multiply need the registers of those that load.
NIBBLEBENCH_HOST_DEVICE constexpr bool wgmma_moves_registers(int tokens, int blocks) { return tokens * blocks > 128; }

/// Whether a persistent kernel has `direct` stores. Narrower tiles have room for three stages anyway.
NIBBLEBENCH_HOST_DEVICE constexpr bool can_store_directly(int tokens, int blocks) { return tokens * blocks > 192; }

/// Two warps load, and in a balanced kernel a third raises its flag. Where they hand their registers to the others,
/// that takes a whole warpgroup.
constexpr int wgmma_loader_threads(int blocks, int tokens = 128, bool balanced = false) {
  if (wgmma_moves_registers(tokens, blocks)) return 128;
  return balanced ? 96 : 64;
}

/// A warpgroup usually keeps a stage until it has begun the next. In a short ring that starves the loaders, so it
/// finishes each step and gives the stage back at once, while another warpgroup has the tensor cores. Its next decoding
/// then overlaps none of its own multiplies, which with three stages pays only for a small decoder.
constexpr int kFewestDrainingTokens = 64;
constexpr bool drains_each_step(const Tiling& tiling, DecoderSize decoder) {
  const int short_ring = decoder == DecoderSize::small ? 3 : 2;
  return tiling.tokens >= kFewestDrainingTokens && tiling.stages <= short_ring * tiling.k_groups;
}

/// A balanced kernel's workspace is, for each SM, room for this many flags, of which it uses the first; then for each
/// SM one tile of sums.
constexpr int kHandoverFlags = 32;
constexpr int kFewestBalancedTokens = 16;

/// Enough for any tiling of up to m tokens.
std::size_t workspace_bytes(const DeviceInfo& info, std::int64_t m);

/// How much of that a tiling uses, or must leave alone.
std::size_t used_workspace_bytes(const Tiling& tiling, const DeviceInfo& info);

int threads_of(const Tiling& tiling);
int shared_bytes_of(const Tiling& tiling, const Blocks& blocks);

/// Whether a kernel exists for this tiling, fits the device and the workspace, and has work for every part of a split.
bool is_legal(const Tiling& tiling, const Task& task);

}  // namespace nibblebench::pipeline
