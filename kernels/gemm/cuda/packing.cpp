#include "nibblebench/gemm/cuda/packing.hpp"

#include <fmt/format.h>

#include "nibblebench/common/arguments.hpp"
#include "nibblebench/core/errors.hpp"
#include "nibblebench/gemm/cuda/backend.hpp"
#include "nibblebench/gemm/formats/block_sparse.hpp"
#include "nibblebench/gemm/formats/table.hpp"
#include "nibblebench/gemm/heuristics/choose.hpp"

namespace nibblebench::gemm::cuda {
namespace {

template <class Decoder, class... All>
constexpr int place_of(TypeList<All...> /*all*/) {
  constexpr std::array kSame{std::is_same_v<Decoder, All>...};
  return static_cast<int>(std::ranges::find(kSame, true) - kSame.begin());
}

/// Goes before the tiling of 2:4 weights that the fp8 tensor cores multiply.
std::string_view prefix_of(const DecoderTraits& decoder) { return decoder.sparse && decoder.promotes ? "fp8-" : ""; }

bool is_block_sparse(const Layout& layout) { return layout.sparsity == Sparsity::block; }

std::vector<Tiling> tilings_of(const Task& task, const Call& call) {
  std::vector<Tiling> tilings = ranked_tilings(task);
  if (call.in_panels) std::erase_if(tilings, [](const Tiling& tiling) { return !is_rs(tiling.kernel); });
  return tilings;
}

std::string fallback_of(const DeviceInfo& info, const Layout& layout, const DecoderTraits& decoder) {
  const bool fp8 = layout.input == Input::e4m3 || (layout.input == Input::numbers && layout.format.code == Code::e4m3);
  if (fp8 && (layout.input == Input::numbers || info.usable_architecture() < 89)) return "fp8 on 16-bit tensor cores";
  if (info.compute_capability > 90 || (info.compute_capability == 90 && !info.portable && !info.use_hopper()))
    return "portable kernel";
  return info.use_hopper() && decoder.widths == Widths::none && !decoder.gemv_only ? "portable kernel" : "";
}

}  // namespace

std::optional<Packing> find_packing(const Layout& layout) {
  Packing packing;
  const bool found = any_of(Formats(), [&]<class F, int>() {
    return F::holds(layout) && any_of(decoders_in(typename F::Decoders()), [&]<class Decoder, int>() {
             if (!Decoder::decodes(layout)) return false;
             constexpr int kPlace = place_of<Decoder>(AllDecoders());
             packing = {kPlace, Decoder::kTraits, F::has_prescale(layout), F::geometry(layout)};
             return true;
           });
  });
  if (!found || layout.dtype == DType::f32) return std::nullopt;
  packing.tiles = {static_cast<int>(ceil_div(layout.n, kTileChannels)),
                   static_cast<int>(ceil_div(layout.packed_k, layout.takes_bytes() ? kKTileBytes : kKTileValues)),
                   packing.geometry.tile_bytes};
  const std::int64_t channels = packing.tiles.channels() * layout.experts;
  packing.scales_at =
      packing.traits.row_major ? channels * RowMajor::pitch(layout) : packing.tiles.bytes() * layout.experts;
  std::int64_t scales = packing.geometry.channel_scales ? channels : 0;
  if (packing.traits.block_scales) {
    const auto blocks = static_cast<int>(ceil_div(layout.packed_k, kScaleBlock));
    const std::int64_t rows = layout.gated ? 2 * ceil_div(layout.n / 2, kScaleBlock) : ceil_div(layout.n, kScaleBlock);
    // cuBLASLt wants that stride.
    packing.block_scales = {.weight_stride = round_up(blocks, 4),
                            .expert_rows = static_cast<int>(rows),
                            .gated = layout.gated,
                            .blocks = blocks};
    scales = layout.experts * rows * packing.block_scales.weight_stride;
  }
  packing.bytes = packing.scales_at + scales * sizeof(float);
  return packing;
}

Packing packing_of(const Layout& layout) {
  const std::optional<Packing> packing = find_packing(layout);
  if (!packing) throw InputError(*cuda::refusal(layout));
  return *packing;
}

Task task_of(const DeviceInfo& info, const Layout& layout, const Packing& packing, const Call& call) {
  const bool as_given = layout.input == Input::values && !layout.reordered && !call.after_pass;
  const bool ragged_rows = as_given && layout.k % 64 != 0 && layout.k % 8 == 0;
  return {info, call.m, packing.tiles, packing.traits, ragged_rows, ragged_rows && layout.k % 16 != 0, call.after_pass};
}

Params params_of(const Layout& layout, const Packing& packing, const Arguments& arguments) {
  const auto* weights = static_cast<const std::uint8_t*>(arguments.weights);
  const auto* scales = reinterpret_cast<const float*>(weights + packing.scales_at);
  const ConstView& x = arguments.x;
  const bool in_blocks = packing.traits.block_scales;
  Params params{{x.data, DType::i16, x.rows, x.cols * size_of(x.dtype) / 2, x.stride * size_of(x.dtype) / 2},
                weights,
                packing.tiles,
                arguments.y,
                arguments.workspace,
                {packing.geometry.channel_scales ? scales : nullptr, in_blocks ? nullptr : arguments.x_scales.data,
                 arguments.bias.empty() ? nullptr : arguments.bias.data, packing.geometry.gain, layout.dtype,
                 arguments.activation},
                packing.geometry.decode,
                packing.block_scales};
  params.epilogue.residual = arguments.residual.empty() ? nullptr : arguments.residual.data;
  params.epilogue.residual_stride = arguments.residual.stride;
  if (arguments.gating) {
    params.epilogue.gates = true;
    params.epilogue.gating = *arguments.gating;
    params.y.cols = layout.n;
  }
  if (in_blocks) {
    params.block_scales.weights = scales;
    params.block_scales.tokens = arguments.x_scales.data;
    params.block_scales.token_stride = arguments.x_scales.token_stride;
    params.block_scales.block_stride = arguments.x_scales.block_stride;
  }
  return params;
}

Tiling tiling_for(const Task& task, const Layout& layout, const Call& call, std::string_view config) {
  const std::string_view prefix = prefix_of(task.decoder);
  if (config.starts_with(prefix) && config.size() > prefix.size()) config.remove_prefix(prefix.size());
  // A config that was tuned on the quicker decoder gives way to the rule, where the scales rule that decoder out.
  const std::optional<Tiling> given = config.empty() ? std::nullopt : parse_tiling(config);
  const bool legal = given && is_legal(*given, task);
  if (given && !legal && layout.prescale < 0) {
    Layout quick = layout;
    quick.prescale = 0;
    if (has_prescale(quick) && is_legal(*given, task_of(task.info, quick, packing_of(quick), {task.m}))) config = {};
  }
  const Tiling tiling = legal ? *given : choose_tiling(task, config);
  if (!call.in_panels || is_rs(tiling.kernel)) return tiling;
  if (!config.empty()) throw InputError(fmt::format("'{}' cannot read weights that are in panels", config));
  return tilings_of(task, call).front();
}

std::int64_t gathered_columns(const Layout& layout, ConstView x) {
  return has_aligned_rows(x) && !layout.reordered ? 0 : round_up(layout.packed_k, 64);
}

std::optional<std::string> refusal(const Layout& layout) {
  if (layout.dtype == DType::f32) return "on a GPU only the dense baseline runs in f32";
  if (is_block_sparse(layout) || find_packing(layout)) return std::nullopt;
  return "no GPU kernel multiplies these weights by these activations";
}

bool has_prescale(const Layout& layout) {
  const std::optional<Packing> packing = find_packing(layout);
  return packing && packing->has_prescale;
}

std::size_t packed_bytes(const Layout& layout) {
  return is_block_sparse(layout) ? block_sparse::Sections(layout).bytes : packing_of(layout).bytes;
}

std::vector<std::string> configs(const DeviceInfo& info, const Layout& layout, const Call& call) {
  if (is_block_sparse(layout)) return block_sparse::configs(info, layout, call.m);
  const Task task = task_of(info, layout, packing_of(layout), call);
  std::vector<std::string> texts;
  for (const Tiling& tiling : tilings_of(task, call))
    texts.push_back(std::string(prefix_of(task.decoder)) + text_of(tiling));
  return texts;
}

Choice choice_of(const DeviceInfo& info, const Layout& layout, const Packing& packing, const Tiling& tiling) {
  // Hopper's mma.sync widens fp8 to f16 first.
  const int architecture = info.usable_architecture();
  const bool native_mma = architecture >= 89 && info.compute_capability != 90;
  const bool on_wgmma = is_rs(tiling.kernel) || tiling.kernel == Kernel::pair;
  return {std::string(prefix_of(packing.traits)) + text_of(tiling),
          scales_sums(layout, packing, tiling) ? Rounding::none : packing.geometry.rounding,
          packing.traits.promotes && (on_wgmma || native_mma), fallback_of(info, layout, packing.traits)};
}

Choice choose(const DeviceInfo& info, const Layout& layout, const Call& call, std::string_view config) {
  if (is_block_sparse(layout)) return {std::string(block_sparse::choose(info, layout, call.m, config))};
  const Packing packing = packing_of(layout);
  return choice_of(info, layout, packing, tiling_for(task_of(info, layout, packing, call), layout, call, config));
}

/// Stream-K's, then the copy of x.
std::size_t workspace_bytes(const DeviceInfo& info, const Layout& layout, ConstView x) {
  return (is_block_sparse(layout) ? 0 : fixup_bytes(info, x.rows)) +
         checked_bytes(x.dtype, x.rows, gathered_columns(layout, x));
}

}  // namespace nibblebench::gemm::cuda
