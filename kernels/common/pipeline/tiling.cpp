#include "nibblebench/common/pipeline/tiling.hpp"

#include <fmt/format.h>

#include <array>
#include <bit>
#include <charconv>
#include <initializer_list>

#include "nibblebench/common/pipeline/schedule.hpp"

namespace nibblebench::pipeline {
namespace {

constexpr std::array<std::string_view, 5> kKernelNames{"gemv", "mma", "wgmma", "persistent", "balanced"};
constexpr std::string_view kDirect = "-direct";
constexpr int kWidestTile = 384;

bool among(int value, std::initializer_list<int> choices) { return std::ranges::find(choices, value) != choices.end(); }

// Takes "<prefix><number>" off the front of the text, if it is there.
void take_field(std::string_view& text, std::string_view prefix, int& value) {
  if (!text.starts_with(prefix)) return;
  const char* end = std::from_chars(text.data() + prefix.size(), text.data() + text.size(), value).ptr;
  text.remove_prefix(end - text.data());
}

// The most sums that a balanced kernel hands from one SM to the next.
std::int64_t handover_sums(std::int64_t m) {
  if (m <= kFewestBalancedTokens / 2) return 0;
  const auto tokens = std::bit_ceil(static_cast<unsigned>(std::min<std::int64_t>(m, kLargestTile)));
  return std::min<std::int64_t>(std::int64_t{kWidestTile} * tokens, kLargestTile);
}

std::size_t handover_bytes(const DeviceInfo& info, std::size_t sums) {
  return info.processors * (kHandoverFlags * sizeof(std::uint64_t) + sums * sizeof(float));
}

bool gemv_is_legal(const Tiling& t, const Task& task) {
  return task.format.has_gemv && among(t.channels, {16, 32}) && among(t.tokens, {8, 16}) && t.split == 1 &&
         t.stages == 0 && t.k_groups <= std::min(kGemvMostWarps, task.blocks.steps);
}

bool mma_is_legal(const Tiling& t) {
  return among(t.channels, {64, 128, 256}) && among(t.tokens, {32, 64}) &&
         t.k_groups == kMmaWarps * kMmaWarpChannels / t.channels && t.split == 1 && t.stages == mma_stages(t.tokens);
}

bool wgmma_is_legal(const Tiling& t, const Task& task) {
  constexpr int kLargestCluster = 8;
  if (!task.info.use_hopper() || t.split > kLargestCluster) return false;
  if (std::ranges::count(kWgmmaWidths, t.tokens) == 0) return false;
  if (!has_width(t.tokens, task.format.all_widths, task.format.widest)) return false;
  const int blocks = wgmma_group_blocks(t);
  const int groups = t.channels / (blocks * kBlockChannels) * t.k_groups;
  if (wgmma_moves_registers(t.tokens, blocks) && groups < 2) return false;
  if (t.direct && !can_store_directly(t.tokens, blocks)) return false;
  // A team gives up a stage only once it has begun its next, and always returns to the same stages.
  const bool stages_fit = t.stages >= 2 * t.k_groups && t.stages % t.k_groups == 0 && t.stages <= kWgmmaMostStages;
  return t.channels % (blocks * kBlockChannels) == 0 && stages_fit && t.split * t.k_groups <= task.blocks.steps &&
         groups <= std::min(wgmma_most_groups(t.tokens, blocks), task.format.most_groups);
}

// Every SM must have a step, and the workspace room for its sums.
bool can_balance(const Tiling& t, const Task& task) {
  const std::int64_t tiles = tile_order(t, task.m, std::int64_t{task.blocks.channel_blocks} * kBlockChannels).count;
  return t.tokens >= kFewestBalancedTokens && tiles * task.blocks.steps >= task.info.processors &&
         std::int64_t{t.channels} * t.tokens <= handover_sums(task.m);
}

}  // namespace

std::string text_of(const Tiling& tiling) {
  std::string text =
      fmt::format("{}-{}x{}", kKernelNames.at(static_cast<std::size_t>(tiling.kernel)), tiling.channels, tiling.tokens);
  if (tiling.k_groups != 1) text += fmt::format("-k{}", tiling.k_groups);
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
  take_field(rest, "-k", tiling.k_groups);
  take_field(rest, "-split", tiling.split);
  take_field(rest, "-stages", tiling.stages);
  tiling.direct = rest == kDirect;
  return text_of(tiling) == text ? std::optional(tiling) : std::nullopt;
}

std::size_t workspace_bytes(const DeviceInfo& info, std::int64_t m) {
  const std::size_t sums = info.use_hopper() ? handover_sums(m) : 0;
  return sums == 0 ? 0 : handover_bytes(info, sums);
}

std::size_t used_workspace_bytes(const Tiling& tiling, const DeviceInfo& info) {
  return handover_bytes(info, tiling.kernel == Kernel::balanced ? tiling.channels * tiling.tokens : 0);
}

int threads_of(const Tiling& tiling) {
  if (!is_wgmma(tiling.kernel)) return 32 * (tiling.kernel == Kernel::gemv ? tiling.k_groups : kMmaWarps);
  const int blocks = wgmma_group_blocks(tiling);
  return 128 * tiling.channels / (blocks * kBlockChannels) * tiling.k_groups +
         wgmma_loader_threads(blocks, tiling.tokens, tiling.kernel == Kernel::balanced);
}

int shared_bytes_of(const Tiling& tiling, const Blocks& blocks) {
  const int stages =
      tiling.stages * (tiling.tokens * kStepBytes + tiling.channels / kBlockChannels * blocks.block_bytes);
  const int barriers = is_wgmma(tiling.kernel) ? kWgmmaBarrierBytes : 0;
  // A persistent kernel stores one tile while it loads the next. In the others, partial sums replace the stages.
  if (is_persistent(tiling.kernel))
    return barriers + stages + (tiling.direct ? 0 : tiling.channels * tiling.tokens * 2);
  return barriers + std::max(stages, partial_layout(tiling).bytes());
}

bool is_legal(const Tiling& tiling, const Task& task) {
  const auto within = [](int value, int most) { return value >= 1 && value <= most; };
  if (!within(tiling.channels, kWidestTile) || !within(tiling.k_groups, 32) || !within(tiling.split, 32)) return false;
  if (is_persistent(tiling.kernel) ? tiling.k_groups * tiling.split != 1 : tiling.direct) return false;
  if (tiling.kernel == Kernel::gemv && !gemv_is_legal(tiling, task)) return false;
  if (tiling.kernel == Kernel::mma && !mma_is_legal(tiling)) return false;
  if (is_wgmma(tiling.kernel) && !wgmma_is_legal(tiling, task)) return false;
  if (tiling.kernel == Kernel::balanced && !can_balance(tiling, task)) return false;
  return shared_bytes_of(tiling, task.blocks) <= task.info.shared_memory_bytes;
}

}  // namespace nibblebench::pipeline
