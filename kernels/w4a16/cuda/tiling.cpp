#include "nibblebench/w4a16/cuda/tiling.hpp"

#include <fmt/format.h>

#include <array>
#include <charconv>
#include <initializer_list>

namespace nibblebench::w4a16::cuda {
namespace {

constexpr std::array<std::string_view, 3> kKernelNames{"gemv", "mma", "wgmma"};

bool among(int value, std::initializer_list<int> choices) { return std::ranges::find(choices, value) != choices.end(); }

// Takes "<prefix><number>" off the front of the text, if it is there.
void take_field(std::string_view& text, std::string_view prefix, int& value) {
  if (!text.starts_with(prefix)) return;
  const char* end = std::from_chars(text.data() + prefix.size(), text.data() + text.size(), value).ptr;
  text.remove_prefix(end - text.data());
}

bool gemv_exists(const Tiling& t) {
  return among(t.channels, {16, 32, 64}) && among(t.tokens, {8, 16}) &&
         t.k_groups <= gemv_most_warps(t.channels, t.tokens) && t.split == 1 && t.stages >= 0;
}

bool mma_exists(const Tiling& t) {
  return among(t.channels, {64, 128, 256}) && among(t.tokens, {32, 64}) &&
         t.k_groups == kMmaWarps * kMmaWarpChannels / t.channels && t.split == 1 && t.stages == mma_stages(t.tokens);
}

bool wgmma_exists(const Tiling& t) {
  constexpr int kLargestCluster = 8;
  if (!among(t.tokens, {8, 16, 32, 64, 128, 256}) || t.channels < 1 || t.split < 1 || t.split > kLargestCluster) {
    return false;
  }
  const int blocks = wgmma_group_blocks(t);
  const int groups = t.channels / (blocks * kBlockChannels) * t.k_groups;
  const int most_groups = wgmma_most_groups(t.tokens, blocks);
  // A team gives up a stage only once it has begun its next, and always returns to the same stages.
  const bool stages_fit = t.stages >= 2 * t.k_groups && t.stages % t.k_groups == 0 && t.stages <= kWgmmaMostStages;
  return (blocks == 1 || t.tokens == 128) && t.channels % (blocks * kBlockChannels) == 0 &&
         (most_groups == 2 ? groups == 2 : groups <= most_groups) && stages_fit && (!t.multicast || t.split == 1);
}

}  // namespace

std::string text_of(const Tiling& tiling) {
  std::string text =
      fmt::format("{}-{}x{}", kKernelNames.at(static_cast<std::size_t>(tiling.kernel)), tiling.channels, tiling.tokens);
  if (tiling.k_groups != 1) text += fmt::format("-k{}", tiling.k_groups);
  if (tiling.split != 1) text += fmt::format("-split{}", tiling.split);
  if (tiling.stages != 0) text += fmt::format("-stages{}", tiling.stages);
  if (tiling.multicast) text += "-mc";
  if (tiling.evict_first) text += "-ef";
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
  tiling.multicast = rest.starts_with("-mc");
  tiling.evict_first = rest.ends_with("-ef");
  return text_of(tiling) == text ? std::optional(tiling) : std::nullopt;
}

int threads_of(const Tiling& tiling) {
  if (tiling.kernel != Kernel::wgmma) return 32 * (tiling.kernel == Kernel::gemv ? tiling.k_groups : kMmaWarps);
  const int blocks = wgmma_group_blocks(tiling);
  return 128 * tiling.channels / (blocks * kBlockChannels) * tiling.k_groups +
         wgmma_loader_threads(tiling.tokens, blocks);
}

int shared_bytes_of(const Tiling& tiling, const Blocks& blocks) {
  if (tiling.kernel == Kernel::gemv) return partial_layout(tiling).bytes();
  const int stage = step_activation_bytes(tiling.tokens) + tiling.channels / kBlockChannels * blocks.block_bytes();
  const int barriers = tiling.kernel == Kernel::wgmma ? 1024 : 0;
  // The partial sums take the place of the stages.
  return barriers + std::max(tiling.stages * stage, partial_layout(tiling).bytes());
}

bool is_legal(const Tiling& tiling, const DeviceInfo& info, const Blocks& blocks) {
  if (tiling.k_groups < 1 || tiling.k_groups > 32 || tiling.channels > 1024) return false;
  bool exists = false;
  switch (tiling.kernel) {
    case Kernel::gemv:
      exists = gemv_exists(tiling) && tiling.k_groups <= blocks.steps;
      break;
    case Kernel::mma:
      exists = mma_exists(tiling);
      break;
    case Kernel::wgmma:
      exists = info.use_hopper() && wgmma_exists(tiling) && tiling.split * tiling.k_groups <= blocks.steps;
      break;
  }
  return exists && shared_bytes_of(tiling, blocks) <= info.shared_memory_bytes;
}

}  // namespace nibblebench::w4a16::cuda
