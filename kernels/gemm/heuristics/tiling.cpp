#include "nibblebench/gemm/heuristics/tiling.hpp"

#include <fmt/format.h>

#include <array>
#include <bit>
#include <charconv>
#include <initializer_list>

namespace nibblebench::gemm {
namespace {

constexpr std::array<std::string_view, 6> kKernelNames{"gemv", "mma", "wide", "wgmma", "persistent", "balanced"};
constexpr std::string_view kDirect = "-direct";
constexpr int kMostChannels = 384;

bool among(int value, std::initializer_list<int> choices) { return std::ranges::find(choices, value) != choices.end(); }

// Takes "<prefix><number>" off the front of the text, if it is there.
void take_field(std::string_view& text, std::string_view prefix, int& value) {
  if (!text.starts_with(prefix)) return;
  const char* end = std::from_chars(text.data() + prefix.size(), text.data() + text.size(), value).ptr;
  text.remove_prefix(end - text.data());
}

// The most partial sums that stream-K sends from one SM to the next.
std::int64_t fixup_sums(std::int64_t m) {
  const auto tokens = std::bit_ceil(static_cast<unsigned>(std::min<std::int64_t>(m, kLargestTile)));
  return has_stream_k(static_cast<int>(tokens)) ? std::min<std::int64_t>(kMostChannels * tokens, kLargestTile) : 0;
}

std::size_t bytes_for_sums(const DeviceInfo& info, std::size_t sums) {
  return info.processors * (kFixupFlags * sizeof(std::uint64_t) + sums * sizeof(float));
}

bool gemv_is_legal(const Tiling& t, const Task& task) {
  return has_gemv(task.decoder, t.channels, t.tokens) && t.split == 1 && t.stages == 0 &&
         t.k_slices <= std::min(kGemvMostWarps, task.tiles.k_tiles);
}

bool mma_is_legal(const Tiling& t, const Task& task) {
  return !task.decoder.gemv_only && among(t.channels, {64, 128, 256}) && among(t.tokens, {32, 64}) &&
         t.k_slices == kMmaWarps * kMmaWarpChannels / t.channels && t.split == 1 && t.stages == mma_stages(t.tokens);
}

bool pair_is_legal(const Tiling& t, const Task& task) {
  return t == kPairTiling && task.info.use_hopper() && task.decoder.row_major && !task.decoder.block_scales &&
         !task.decoder.gemv_only;
}

bool rs_is_legal(const Tiling& t, const Task& task) {
  const auto& clusters = task.info.cluster_processors;
  if (!task.info.use_hopper() || !has_width(task.decoder.widths, t.tokens)) return false;
  if (t.split >= std::ssize(clusters) || (clusters[1] > 0 && clusters[t.split] == 0)) return false;
  const int tiles = warpgroup_tiles(t);
  const int warpgroups = t.channels / kTileChannels / tiles * t.k_slices;
  if (t.channels % kTileChannels != 0 || t.channels / kTileChannels % tiles != 0) return false;
  if (warpgroups > most_warpgroups(task.decoder, t.tokens, tiles)) return false;
  if ((moves_registers(t.tokens, tiles) && warpgroups < 2) || (t.direct && !can_borrow_slots(t.tokens))) return false;
  // A k-slice gives up a stage only once it has begun its next, and always returns to the same stages.
  return t.stages >= 2 * t.k_slices && t.stages % t.k_slices == 0 && t.stages <= kMostStages &&
         t.split * t.k_slices <= task.tiles.k_tiles;
}

// Every SM must have a k-tile, and the workspace room for its partial sums.
bool stream_k_is_legal(const Tiling& t, const Task& task) {
  return has_stream_k(t.tokens) && t.channels * t.tokens <= fixup_sums(task.m) &&
         tile_count(t, task) * task.tiles.k_tiles >= task.info.processors;
}

}  // namespace

std::string text_of(const Tiling& tiling) {
  std::string text =
      fmt::format("{}-{}x{}", kKernelNames.at(static_cast<std::size_t>(tiling.kernel)), tiling.channels, tiling.tokens);
  if (tiling.k_slices != 1) text += fmt::format("-k{}", tiling.k_slices);
  if (tiling.split != 1) text += fmt::format("-split{}", tiling.split);
  if (tiling.stages != 0) text += fmt::format("-stages{}", tiling.stages);
  if (tiling.direct) text += kDirect;
  return text;
}

std::optional<Tiling> parse_tiling(std::string_view text) {
  const auto* name = std::ranges::find(kKernelNames, text.substr(0, text.find('-')));
  if (name == kKernelNames.end()) return std::nullopt;
  Tiling tiling{.kernel = static_cast<Kernel>(name - kKernelNames.begin())};
  std::string_view rest = text.substr(name->size());
  take_field(rest, "-", tiling.channels);
  take_field(rest, "x", tiling.tokens);
  take_field(rest, "-k", tiling.k_slices);
  take_field(rest, "-split", tiling.split);
  take_field(rest, "-stages", tiling.stages);
  tiling.direct = rest == kDirect;
  return text_of(tiling) == text ? std::optional(tiling) : std::nullopt;
}

std::size_t fixup_bytes(const DeviceInfo& info, std::int64_t m) {
  const std::size_t sums = info.use_hopper() ? fixup_sums(m) : 0;
  return sums == 0 ? 0 : bytes_for_sums(info, sums);
}

std::size_t used_fixup_bytes(const Tiling& tiling, const DeviceInfo& info) {
  return bytes_for_sums(info, tiling.kernel == Kernel::stream_k ? tiling.channels * tiling.tokens : 0);
}

int threads_of(const Tiling& tiling, const DecoderTraits& decoder) {
  if (tiling.kernel == Kernel::pair) return kPairThreads;
  if (!is_rs(tiling.kernel)) return 32 * (tiling.kernel == Kernel::gemv ? tiling.k_slices : kMmaWarps);
  const int tiles = warpgroup_tiles(tiling);
  return 128 * tiling.channels / kTileChannels / tiles * tiling.k_slices +
         producer_threads(decoder, tiling.tokens, tiles, tiling.kernel == Kernel::stream_k);
}

int shared_bytes_of(const Tiling& tiling, const Task& task) {
  if (tiling.kernel == Kernel::pair) return kBarrierBytes + kPairStages * kPairStageBytes.total();
  const bool rs = is_rs(tiling.kernel);
  const int stages =
      tiling.stages *
      stage_bytes(tiling.channels, tiling.tokens, task.tiles.tile_bytes, rs && task.decoder.block_scales).total();
  // A persistent kernel stores one tile while it loads the next. In the others, partial sums replace the stages.
  if (is_persistent(tiling.kernel)) {
    return kBarrierBytes + stages + (tiling.direct ? 0 : tiling.channels * tiling.tokens * 2);
  }
  return (rs ? kBarrierBytes : 0) + std::max(stages, partial_bytes(tiling));
}

bool is_legal(const Tiling& tiling, const Task& task) {
  const auto within = [](int value, int most) { return value >= 1 && value <= most; };
  if (!within(tiling.channels, kMostChannels) || !within(tiling.k_slices, 32) || !within(tiling.split, 32))
    return false;
  if (is_persistent(tiling.kernel) ? tiling.k_slices * tiling.split != 1 : tiling.direct) return false;
  if (tiling.kernel == Kernel::gemv && !gemv_is_legal(tiling, task)) return false;
  if (tiling.kernel == Kernel::mma && !mma_is_legal(tiling, task)) return false;
  if (tiling.kernel == Kernel::pair && !pair_is_legal(tiling, task)) return false;
  if (is_rs(tiling.kernel) && !rs_is_legal(tiling, task)) return false;
  if (tiling.kernel == Kernel::stream_k && !stream_k_is_legal(tiling, task)) return false;
  return shared_bytes_of(tiling, task) <= task.info.shared_memory_bytes;
}

}  // namespace nibblebench::gemm
