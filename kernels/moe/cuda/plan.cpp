#include "nibblebench/moe/cuda/plan.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "nibblebench/core/errors.hpp"
#include "nibblebench/gemm/heuristics/grouped_tiling.hpp"

namespace nibblebench::moe::cuda {
namespace {

using gemm::Kernel;
using gemm::Tiling;

/// Past this many slots the GEMV is never worth a try.
constexpr std::int64_t kMostGemvSlots = 512;
constexpr int kMostRingChannels = 256;

std::string text_of(const Tilings& tilings) { return text_of(tilings.up) + "+" + text_of(tilings.down); }

}  // namespace

int slot_warps(const Tiling& tiling, bool up, std::int64_t top_k) {
  int side_by_side = up ? 1 : static_cast<int>(std::min<std::int64_t>(top_k, tiling.k_slices));
  while (tiling.k_slices % side_by_side != 0) --side_by_side;
  return tiling.k_slices / side_by_side;
}

Planner::Planner(const DeviceInfo& info, const Layout& layout, const Call& call)
    : info_(info),
      layout_(layout),
      call_(call),
      products_(products_of(info, layout)),
      up_(gemm::cuda::packing_of(products_.up.layout)),
      down_(gemm::cuda::packing_of(products_.down.layout)) {}

std::int64_t Planner::most_entries(int tokens) const {
  const std::int64_t active = std::min(call_.slots(), layout_.experts);
  return active + (call_.slots() - active) / tokens;
}

/// 0 where there is no such kernel.
int Planner::most_ring_tokens() const {
  if (!info_.use_hopper() || !has_grouped_ring(up_.traits) || !has_grouped_ring(down_.traits)) return 0;
  const auto tokens = static_cast<int>(call_.m);
  const bool many = gemm::has_many_tokens({.tokens = tokens});
  return std::min(ring_shape(up_.traits, many).width_for(tokens), ring_shape(down_.traits, many).width_for(tokens));
}

Workspace Planner::workspace(void* memory) const {
  // Rows of whole lines load the quickest.
  constexpr int kLineValues = 128;
  const bool quantizes = layout_.activations.quantized();
  const std::int64_t slots = call_.slots();
  Partition parts(memory);
  const auto staged = [&](std::int64_t rows, std::int64_t k) {
    return Staged{parts.take(quantizes ? DType::e4m3 : layout_.dtype, rows, round_up(k, kLineValues)),
                  parts.take(DType::f32, quantizes ? layout_.activations.groups(k) : 0, rows)};
  };
  // Whatever decoder the weights' values lead to, and for fewer tokens too.
  const std::int64_t fixup_tokens = std::min<std::int64_t>(2 * call_.m + 8, gemm::ring_shape({}, true).most_tokens());
  const std::int64_t fixup =
      gemm::kFixupFlags * sizeof(std::uint64_t) + kMostRingChannels * fixup_tokens * sizeof(float);
  return {parts.take(layout_.dtype, slots, round_up(layout_.inner, gemm::kTileChannels)),
          parts.take(layout_.dtype, slots, down_.tiles.channels()),
          staged(call_.m, layout_.hidden),
          staged(quantizes ? slots : 0, layout_.inner),
          parts.take(DType::i32, 1, slots),
          parts.take(DType::i32, 1, slots),
          parts.take(DType::i32, 1, 1),
          parts.take(DType::i32, 1, 1),
          parts.take(DType::u8, most_entries(8), sizeof(gemm::ExpertRows)),
          parts.take(DType::i32, kMostStretches, layout_.experts),
          parts.take(DType::u8, info_.use_hopper() ? info_.processors : 0, fixup),
          parts.bytes()};
}

bool Planner::is_legal(const Tiling& t, bool up) const {
  const gemm::Task own = task(up);
  if (t.split != 1 || t.direct) return false;
  if (t.kernel == Kernel::gemv) {
    return has_routed_gemv(own.decoder) && call_.slots() <= kMostGemvSlots && (t.channels == 16 || t.channels == 32) &&
           t.tokens == 8 && t.stages == 0 && t.k_slices >= 1 && t.k_slices <= gemm::kGemvMostWarps &&
           slot_warps(t, up, call_.top_k) <= own.tiles.k_tiles && own.tiles.channels() / t.channels <= 0xffff;
  }
  if (t.kernel == Kernel::mma)
    return t.tokens == gemm::grouped_mma_tokens(own.decoder.row_major) && gemm::is_legal(t, own);
  if (!is_persistent(t.kernel) || t.k_slices != 1 || t.tokens > most_ring_tokens()) return false;
  const gemm::RingShape shape = ring_shape(own.decoder, has_many_tokens(t));
  const int tiles = t.channels / gemm::kTileChannels;
  // Only the kernel with four warpgroups can do with fewer: the others hand registers on.
  const bool fills = tiles == shape.warpgroups * shape.tiles || (shape.warpgroups == 4 && (tiles == 2 || tiles == 3));
  return t.channels % gemm::kTileChannels == 0 && fills && shape.width_for(t.tokens) == t.tokens && t.stages >= 2 &&
         t.stages <= gemm::kMostStages && staged_tokens(t, own) >= gemm::kLeastStagedTokens;
}

bool Planner::is_legal(const Tilings& tilings) const {
  const auto& [up, down] = tilings;
  const bool alike =
      is_persistent(up.kernel) ? is_persistent(down.kernel) && up.tokens == down.tokens : up.kernel == down.kernel;
  return alike && is_legal(up, true) && is_legal(down, false);
}

/// Under uniform routing.
double Planner::expected_active_experts() const {
  const auto experts = static_cast<double>(layout_.experts);
  const double missed = 1 - std::min(static_cast<double>(call_.top_k) / experts, 1.0);
  return experts * (1 - std::pow(missed, static_cast<double>(call_.m)));
}

/// The GEMV saves the sort and the sum, but decodes an expert again for each of its tokens.
bool Planner::prefers_gemv() const {
  constexpr double kSavedBytes = 80e6;
  const double expert_bytes = static_cast<double>(up_.tiles.bytes() + down_.tiles.bytes());
  const double repeats = static_cast<double>(call_.slots()) - expected_active_experts();
  const bool has_ring = most_ring_tokens() > 0;
  return has_ring ? repeats * expert_bytes < kSavedBytes : repeats < expected_active_experts();
}

/// By how long a GPU takes over their waves, where a warp's k-tile mostly waits for memory.
std::vector<Tiling> Planner::gemv_tilings(bool up) const {
  const gemm::Task own = task(up);
  const auto time = [&](const Tiling& t) {
    const int slices = slot_warps(t, up, call_.top_k);
    const std::int64_t blocks = (up ? call_.slots() : call_.m) * own.tiles.channels() / t.channels;
    const int resident =
        std::clamp(4 * (512 / gemm::routed_gemv_registers(t.channels, own.decoder)) / t.k_slices, 1, 32);
    const double waves = static_cast<double>(blocks) / (resident * info_.processors);
    const std::int64_t turns = up ? 1 : ceil_div(call_.top_k, t.k_slices / slices);
    // Starting and ending a slot costs about as much as 1 KB of a tile.
    const double steps =
        static_cast<double>(turns) * (ceil_div(own.tiles.k_tiles, slices) + 1024.0 / own.tiles.tile_bytes);
    // A pass before or after holds some of the SMs, so then a nearly full wave has a tail too.
    const bool has_tail = waves > (layout_.activations.quantized() ? 0.75 : 1);
    return steps * (t.channels == 16 ? 0.85 : 1) * (has_tail ? waves + 0.25 : 1);
  };
  std::vector<Tiling> all;
  for (const int channels : {32, 16}) {
    for (const int warps : {1, 2, 3, 4, 6, 8, 12, 16}) {
      if (const Tiling t{Kernel::gemv, channels, 8, warps}; is_legal(t, up)) all.push_back(t);
    }
  }
  std::ranges::stable_sort(all, {}, time);
  return all;
}

/// With the most stages that leave room for the outputs.
Tiling Planner::ring_tiling(bool up, int tokens) const {
  const gemm::Task own = task(up);
  Tiling t{.kernel = Kernel::stream_k, .tokens = tokens, .stages = gemm::kMostStages};
  const gemm::RingShape shape = ring_shape(own.decoder, has_many_tokens(t));
  int tiles = shape.warpgroups * shape.tiles;
  const auto padded = [&](int count) { return round_up(own.tiles.channel_tiles, count); };
  if (shape.warpgroups == 4 && 20 * padded(3) < 19 * padded(4)) tiles = 3;
  t.channels = tiles * gemm::kTileChannels;
  // Past three stages, or a whole tile's, one more gains less than laying all the outputs out at once.
  const auto fits = [&] {
    const bool has_enough = t.stages > std::min(3, own.tiles.k_tiles);
    return staged_tokens(t, own) >=
           (has_enough ? (has_many_tokens(t) ? tokens : std::min(tokens, 32)) : gemm::kLeastStagedTokens);
  };
  while (t.stages > 2 && !fits()) --t.stages;
  return t;
}

Tiling Planner::mma_tiling(bool up) const {
  const int tokens = gemm::grouped_mma_tokens(packing(up).traits.row_major);
  Tiling t;
  for (const int channels : {256, 128, 64}) {
    t = {Kernel::mma, channels,
         tokens,      gemm::kMmaWarps * gemm::kMmaWarpChannels / channels,
         1,           gemm::mma_stages(tokens)};
    if (is_legal(t, up)) break;
  }
  return t;
}

Tilings Planner::sorted_by_rule() const {
  if (most_ring_tokens() == 0) return {mma_tiling(true), mma_tiling(false)};
  const double mean = static_cast<double>(call_.slots()) / expected_active_experts();
  const bool many = mean + 2 * std::sqrt(mean) > gemm::kMostNarrowTokens;
  // A stage is as large as the widest tile, so no wider than needed leaves room for more of them.
  const int wanted = many ? gemm::ring_shape(up_.traits, true).width_for(static_cast<int>(mean + 3.5 * std::sqrt(mean)))
                          : gemm::kMostNarrowTokens;
  const int tokens = std::min(most_ring_tokens(), wanted);
  return {ring_tiling(true, tokens), ring_tiling(false, tokens)};
}

Tilings Planner::by_rule() const {
  const Tilings sorted = sorted_by_rule();
  if (prefers_gemv() || !is_legal(sorted)) {
    const std::vector<Tiling> up = gemv_tilings(true);
    const std::vector<Tiling> down = gemv_tilings(false);
    if (!up.empty() && !down.empty()) return {up.front(), down.front()};
  }
  if (is_legal(sorted)) return sorted;
  const Tilings portable{mma_tiling(true), mma_tiling(false)};
  if (!is_legal(portable)) throw InputError(fmt::format("no tile of this layer fits {}", info_.name));
  return portable;
}

std::vector<Tilings> Planner::candidates() const {
  std::vector<Tilings> all{by_rule()};
  const auto add = [&](const Tilings& tilings) {
    if (is_legal(tilings) && std::ranges::find(all, tilings) == all.end()) all.push_back(tilings);
  };
  const Tilings usual = sorted_by_rule();
  add(usual);
  for (const int tokens : {16, 32, 64, 96, 128, 144}) add({ring_tiling(true, tokens), ring_tiling(false, tokens)});
  for (Tiling Tilings::* const product : {&Tilings::up, &Tilings::down}) {
    std::array<Tilings, 4> near{usual, usual, usual, usual};
    (near[0].*product).kernel = Kernel::persistent;
    (near[1].*product).stages -= 1;
    (near[2].*product).stages += 1;
    (near[3].*product).channels = (usual.*product).channels == 256 ? 192 : 256;
    std::ranges::for_each(near, add);
  }
  const std::vector<Tiling> up = gemv_tilings(true);
  const std::vector<Tiling> down = gemv_tilings(false);
  if (!up.empty() && !down.empty()) {
    for (const Tiling& t : up) add({t, down.front()});
    for (const Tiling& t : down) add({up.front(), t});
  }
  add({mma_tiling(true), mma_tiling(false)});
  return all;
}

Tilings Planner::choose(std::string_view config) const {
  if (config.empty()) return by_rule();
  const std::size_t plus = std::min(config.find('+'), config.size() - 1);
  const std::optional<Tiling> up = gemm::parse_tiling(config.substr(0, plus));
  const std::optional<Tiling> down = gemm::parse_tiling(config.substr(plus + 1));
  if (!up || !down || !is_legal({*up, *down})) {
    throw InputError(fmt::format("'{}' is not a legal config for this problem on {}", config, info_.name));
  }
  return {*up, *down};
}

std::size_t workspace_bytes(const DeviceInfo& info, const Layout& layout, const Call& call) {
  return Planner(info, layout, call).workspace(nullptr).bytes;
}

std::vector<std::string> configs(const DeviceInfo& info, const Layout& layout, const Call& call) {
  std::vector<std::string> texts;
  for (const Tilings& tilings : Planner(info, layout, call).candidates()) texts.push_back(text_of(tilings));
  return texts;
}

Choice choose(const DeviceInfo& info, const Layout& layout, const Call& call, std::string_view config) {
  const Planner planner(info, layout, call);
  const Tilings tilings = planner.choose(config);
  Choice choice{gemm::cuda::choice_of(info, planner.products().up.layout, planner.packing(true), tilings.up),
                planner.workspace(nullptr).inner, tilings.sorted()};
  choice.config = text_of(tilings);
  choice.down_rounding =
      gemm::cuda::choice_of(info, planner.products().down.layout, planner.packing(false), tilings.down).rounding;
  choice.inner.cols = layout.inner;
  if (info.use_hopper() && tilings.up.kernel == Kernel::mma) choice.fallback = "portable kernel";
  return choice;
}

}  // namespace nibblebench::moe::cuda
