// How a product is cut up for a GPU, and what each cut needs in threads and memory. Host code, tested anywhere.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "nibblebench/common/divisor.hpp"
#include "nibblebench/core/target.hpp"
#include "nibblebench/gemm/formats/traits.hpp"
#include "nibblebench/gemm/params.hpp"

namespace nibblebench::gemm {

/// With its name in a config.
enum class Kernel : std::uint8_t {
  gemv,        ///< "gemv": a few tokens, with weights straight to registers.
  mma,         ///< "mma": Ampere and later.
  pair,        ///< "wide": Hopper, with both operands in shared memory and a pair of SMs to each tile.
  split_k,     ///< "wgmma": Hopper, with a cluster of blocks to each tile.
  persistent,  ///< "persistent": a block on each SM takes whole tiles in turn.
  stream_k,    ///< "balanced": the same, but the last tiles, or all if they are few, are cut along K into even shares.
};

/// Whether it is Hopper's main loop with A in registers.
constexpr bool is_rs(Kernel kernel) { return kernel >= Kernel::split_k; }
NIBBLEBENCH_HOST_DEVICE constexpr bool is_persistent(Kernel kernel) { return kernel >= Kernel::persistent; }

/// A tile of y, and how its K is divided.
struct Tiling {
  Kernel kernel = Kernel::gemv;
  int channels = kWarpChannels;
  int tokens = 8;
  int k_slices = 1;     ///< Warps or warpgroups of a block that take turns along K.
  int split = 1;        ///< Blocks in a cluster, each with a range of K.
  int stages = 0;       ///< K-tiles that shared memory holds at once.
  bool direct = false;  ///< A wide persistent tile may stage y in slots of the ring, to leave room for a stage more.

  bool operator==(const Tiling&) const = default;
};

/// Whether outputs pass through a tile of shared memory that is kept for them.
NIBBLEBENCH_HOST_DEVICE constexpr bool stages_outputs(const Tiling& tiling) {
  return is_persistent(tiling.kernel) && !tiling.direct;
}

/// The slots that a tile's outputs borrow. A stage's activations are as large as the outputs of two weight tiles.
NIBBLEBENCH_HOST_DEVICE constexpr int output_slots(const Tiling& tiling) {
  return tiling.direct ? ceil_div(tiling.channels, 2 * kTileChannels) : 0;
}

/// Such as "wgmma-128x64-k2-split2-stages6".
std::string text_of(const Tiling& tiling);
std::optional<Tiling> parse_tiling(std::string_view text);

/// One product on one device.
struct Task {
  const DeviceInfo& info;
  std::int64_t m;
  WeightTiles tiles;
  DecoderTraits decoder;
  bool ragged_rows = false;  ///< x's rows are not a multiple of 128 bytes long, which doubles the cost of loading them.
  bool split_sectors = false;  ///< Nor of 32, which triples it.
  bool after_pass = false;     ///< A kernel that makes x runs just before, so there is time to prefetch weights.
};

/// Where a block keeps f32 partial sums until it adds them: [source][pair of tokens][pair of channels], 16 bytes each.
struct PartialLayout {
  int sources;
  int token_pairs;
  Divisor channel_pairs;

  /// The padding puts the four token pairs that a warp writes at once in different banks.
  NIBBLEBENCH_HOST_DEVICE static constexpr int row_bytes(int channel_pairs) { return channel_pairs * 16 + 32; }

  [[nodiscard]] NIBBLEBENCH_HOST_DEVICE constexpr int offset(int source, int token_pair, int channel_pair) const {
    return (source * token_pairs + token_pair) * row_bytes(channel_pairs.value()) + channel_pair * 16;
  }
};

/// The blocks of a cluster take a tile's token pairs in turn.
constexpr PartialLayout partial_layout(const Tiling& tiling) {
  return {tiling.split * tiling.k_slices, ceil_div(tiling.tokens / 2, tiling.split), Divisor(tiling.channels / 2)};
}

constexpr int partial_bytes(const Tiling& tiling) {
  return tiling.split * tiling.k_slices * ceil_div(tiling.tokens / 2, tiling.split) *
         PartialLayout::row_bytes(tiling.channels / 2);
}

struct StageBytes {
  int activations;
  int weights;
  int scales = 0;

  [[nodiscard]] constexpr int total() const { return activations + weights + scales; }
};

NIBBLEBENCH_HOST_DEVICE constexpr StageBytes stage_bytes(int channels, int tokens, int tile_bytes, bool block_scales) {
  const int tiles = channels / kTileChannels;
  return {tokens * kKTileBytes, tiles * tile_bytes, block_scales ? 8 * tokens + 16 * tiles : 0};
}

constexpr int kGemvMostWarps = 16;

/// Gathering x by words pays only for one tile of tokens, which two warp tiles share.
constexpr bool has_gemv(const DecoderTraits& decoder, int channels, int tokens) {
  if (decoder.gemv == GemvLoads::words || decoder.gemv_only) return channels == 32 && tokens == 8;
  return decoder.gemv == GemvLoads::vectors && (channels == 16 || channels == 32) && (tokens == 8 || tokens == 16);
}

/// A thread's allowance, which decides how many warps an SM holds. Each is what the kernel takes, rounded up to 8.
constexpr int gemv_registers(int channels, int tokens, const DecoderTraits& decoder) {
  constexpr std::array<std::array<int, 4>, 4> kByTile{
      {{48, 64, 72, 88}, {48, 72, 72, 96}, {56, 80, 80, 112}, {80, 128, 104, 128}}};
  const DecoderSize size = decoder.gemv == GemvLoads::words ? DecoderSize::bytes : decoder.size;
  return kByTile[static_cast<std::size_t>(size)][(tokens > 8 ? 2 : 0) + (channels > kWarpChannels ? 1 : 0)];
}

constexpr int kMmaWarps = 8;
constexpr int kMmaWarpChannels = 2 * kWarpChannels;
constexpr int mma_stages(int tokens) { return tokens <= 32 ? 6 : 3; }

constexpr int kMostStages = 16;
constexpr int kBarrierBytes = 1024;  ///< Keeps what follows aligned for its swizzle.

constexpr Tiling kPairTiling{Kernel::pair, 256, 256};
constexpr int kPairThreads = 384;
constexpr int kPairStages = 4;
constexpr StageBytes kPairStageBytes{kPairTiling.tokens / 2 * 128, kPairTiling.channels * 128};

constexpr int kLargestTile = 256 * 128;
inline constexpr std::array kTileWidths{8, 16, 32, 48, 64, 80, 96, 112, 128, 144, 160, 176, 192, 208, 224, 240, 256};

constexpr bool has_width(Widths widths, int tokens) {
  if (tokens != 8 && (tokens < 16 || tokens > 256 || tokens % 16 != 0)) return false;
  if ((tokens & (tokens - 1)) != 0) return widths == Widths::all;
  return widths >= (tokens == 256 ? Widths::widest : Widths::basic);
}

/// The warpgroups whose registers fit an SM, when each sums `tiles` weight tiles for this many tokens.
NIBBLEBENCH_HOST_DEVICE constexpr int most_warpgroups(const DecoderTraits& decoder, int tokens, int tiles) {
  const int accumulators = tokens * tiles / 2;
  int most = accumulators > 8 ? 4 : 6;
  if (accumulators > 32) most = accumulators > 96 || tiles > 1 || decoder.promotes ? 2 : 3;
  if (accumulators > 16 && decoder.promotes) most = most < 3 ? most : 3;
  return most < decoder.most_warpgroups ? most : decoder.most_warpgroups;
}

/// The weight tiles of each warpgroup: two where the registers of four warpgroups would not fit. The widths between
/// these would gain nothing from it.
constexpr int warpgroup_tiles(const Tiling& tiling) {
  return (tiling.tokens == 96 || tiling.tokens == 128) && tiling.channels / kTileChannels * tiling.k_slices == 4 ? 2
                                                                                                                 : 1;
}

/// Whether the consumers need the producers' registers.
NIBBLEBENCH_HOST_DEVICE constexpr bool moves_registers(int tokens, int tiles) { return tokens * tiles > 128; }

/// Whether a persistent kernel can be `direct`. Narrower tiles have room for enough stages anyway.
NIBBLEBENCH_HOST_DEVICE constexpr bool can_borrow_slots(int tokens) { return tokens >= 128; }

NIBBLEBENCH_HOST_DEVICE constexpr bool has_stream_k(int tokens) { return tokens >= 16; }

/// Two warps use the TMA, under stream-K a third announces the fixup, and a fourth uses cp.async. To hand registers to
/// the consumers takes a whole warpgroup.
constexpr int producer_threads(const DecoderTraits& decoder, int tokens, int tiles, bool stream_k) {
  if (moves_registers(tokens, tiles) || decoder.block_scales) return 128;
  return stream_k ? 96 : 64;
}

/// A warpgroup usually keeps a stage until it has begun the next. In a short ring that starves the producers, so it
/// finishes each k-tile and gives the stage back at once, while another warpgroup has the tensor cores. Its next
/// decoding then overlaps none of its own MMAs, which with three stages pays only for a small decoder.
constexpr int kFewestDrainingTokens = 64;
constexpr bool drains_each_k_tile(const Tiling& tiling, const DecoderTraits& decoder) {
  const int short_ring = decoder.size == DecoderSize::small ? 3 : 2;
  return decoder.promotes || (tiling.tokens >= kFewestDrainingTokens && tiling.stages <= short_ring * tiling.k_slices);
}

/// Stream-K's workspace is, for each SM, room for this many flags, of which it uses the first; then for each SM one
/// tile of partial sums.
constexpr int kFixupFlags = 32;

/// Enough for any tiling of up to m tokens.
std::size_t fixup_bytes(const DeviceInfo& info, std::int64_t m);

/// How much of that a tiling uses, or must leave alone.
std::size_t used_fixup_bytes(const Tiling& tiling, const DeviceInfo& info);

int threads_of(const Tiling& tiling, const DecoderTraits& decoder);
int shared_bytes_of(const Tiling& tiling, const Task& task);

inline std::int64_t tile_count(const Tiling& tiling, const Task& task) {
  // In 32 bits, which divide faster.
  return std::int64_t{ceil_div(static_cast<unsigned>(task.m), tiling.tokens)} *
         ceil_div(static_cast<unsigned>(task.tiles.channels()), tiling.channels);
}

/// Whether a kernel exists for this tiling, fits the device and the workspace, and has work for every part of a split.
bool is_legal(const Tiling& tiling, const Task& task);

}  // namespace nibblebench::gemm
