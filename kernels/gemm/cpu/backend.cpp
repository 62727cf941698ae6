#include "nibblebench/gemm/cpu/backend.hpp"

#include <algorithm>
#include <array>

#include "nibblebench/gemm/cpu/dense.hpp"
#include "nibblebench/gemm/cpu/panels.hpp"
#include "nibblebench/gemm/formats/block_sparse.hpp"

namespace nibblebench::gemm::cpu {
namespace {

using quant::kBlockSide;

bool is_unquantized(const Layout& layout) { return layout.is_dense(Code::unquantized); }
bool has_panels(const Layout& layout) { return layout.sparsity != Sparsity::block && !is_unquantized(layout); }

/// The kept tiles, stacked, are a dense matrix with 64 inputs.
View stack_of(const Layout& layout, const void* packed) {
  return dense::packed_view(const_cast<void*>(packed), layout.dtype, layout.kept_tiles * kBlockSide, kBlockSide);
}

void multiply_tiles(const Layout& layout, const std::uint8_t* packed, const simd::Task& task) {
  const block_sparse::Sections sections(layout);
  const auto* const offsets = reinterpret_cast<const std::int32_t*>(packed + sections.offsets_at);
  const auto* const columns = reinterpret_cast<const std::int32_t*>(packed + sections.columns_at);
  const std::int64_t end = task.first_channel + task.channels;
  simd::Task part = task;
  for (std::int64_t channel = task.first_channel; channel < end; channel += part.channels) {
    part.channels = std::min(kBlockSide - channel % kBlockSide, end - channel);
    part.sums = task.sums + (channel - task.first_channel);
    for (std::int64_t tile = offsets[channel / kBlockSide]; tile < offsets[channel / kBlockSide + 1]; ++tile) {
      const std::int64_t k = std::int64_t{columns[tile]} * kBlockSide;
      part.x = task.x.slice_cols(k, std::min<std::int64_t>(kBlockSide, task.x.cols - k));
      part.first_channel = tile * kBlockSide + channel % kBlockSide;
      dense::multiply(stack_of(layout, packed), part);
    }
  }
}

simd::InputOrder inputs_of(const Layout& layout, const std::int32_t* order) {
  if (!has_panels(layout)) return {layout.packed_k};
  const PanelLayout panels(layout);
  return {panels.padded_k, order, layout.packed_k, panels.group, panels.padded_group};
}

}  // namespace

std::optional<std::string> refusal(const Layout& layout) {
  if (!has_panels(layout) || has_decoder(PanelLayout(layout))) return std::nullopt;
  return "no CPU kernel decodes these weights";
}

std::size_t packed_bytes(const Layout& layout) {
  if (layout.sparsity == Sparsity::block) return block_sparse::Sections(layout).bytes;
  if (is_unquantized(layout)) return dense::packed_view(nullptr, layout.dtype, layout.n, layout.k).bytes();
  return PanelLayout(layout).bytes();
}

void pack(const Layout& layout, std::span<const Source> sources, std::uint8_t* packed, int threads) {
  for (const Source& source : sources) {
    if (layout.sparsity == Sparsity::block) {
      const quant::BasicTiles<ConstView>& tiles = source.even.tiles;
      dense::pack({.even = {.codes = tiles.values}, .n = tiles.values.rows, .k = kBlockSide}, stack_of(layout, packed),
                  threads);
      block_sparse::Sections(layout).copy_indices(layout.device, tiles, packed, {});
    } else if (is_unquantized(layout)) {
      dense::pack(source, dense::packed_view(packed, layout.dtype, layout.n, layout.k), threads);
    } else {
      pack_panels(PanelLayout(layout), source, packed, threads);
    }
    packed += cpu::packed_bytes(layout);
  }
}

simd::Schedule schedule(const Layout& layout, std::int64_t m, int threads, std::string_view config) {
  // Decoding again for each tile of tokens pays for three tiles, two of nibbles, and one of the rest.
  const int streamed_tokens = has_panels(layout) ? (PanelLayout(layout).nibbles ? 8 : 2) : 18;
  return simd::choose_schedule(config, m, layout.n, threads, streamed_tokens);
}

std::size_t workspace_bytes(const Layout& layout, std::int64_t m) {
  return simd::panel_workspace_bytes(m, inputs_of(layout, nullptr).columns);
}

void multiply(const Layout& layout, const Arguments& arguments, const std::int32_t* order, Stream stream,
              std::string_view config) {
  const auto* const packed = static_cast<const std::uint8_t*>(arguments.weights);
  const std::optional<PanelLayout> panels = has_panels(layout) ? std::optional(PanelLayout(layout)) : std::nullopt;
  const simd::Schedule chosen = schedule(layout, arguments.x.rows, stream.threads, config);
  const float* const scales = arguments.x_scales.data;
  const IntegerKernel integers =
      panels && scales != nullptr ? integer_kernel(*panels, layout.input, chosen.streamed) : IntegerKernel();
  const auto run = [&](const simd::Task& task) {
    if (panels) return multiply_panels(*panels, packed, task, integers.multiply);
    if (layout.sparsity == Sparsity::block) return multiply_tiles(layout, packed, task);
    dense::multiply(dense::packed_view(const_cast<std::uint8_t*>(packed), layout.dtype, layout.n, layout.k), task);
  };
  const simd::Outputs outputs{arguments.y, arguments.activation, arguments.gating, arguments.residual};
  simd::panel_gemm(
      {arguments.x, inputs_of(layout, order), arguments.bias, outputs, arguments.workspace, scales, integers.narrowing},
      chosen, stream, run);
}

void finish(const OutputPass& pass, int threads) {
  const simd::Outputs outputs{pass.to, pass.activation, pass.gating, pass.residual};
  simd::for_each_row(pass.to, threads, [&](std::int64_t token) {
    std::array<float, simd::kTaskChannels> sums;
    for (std::int64_t first = 0; first < outputs.channels(); first += std::ssize(sums)) {
      const std::int64_t count = std::min(std::ssize(sums), outputs.channels() - first);
      if (pass.up.empty()) {
        simd::load_row(pass.from.slice_rows(token, 1).slice_cols(first, count), sums.data());
      } else {
        for (std::int64_t i = 0; i < count; ++i)
          sums[i] = load(i % 2 == 0 ? pass.from : pass.up, token, (first + i) / 2);
      }
      outputs.finish(std::span(sums).first(count), token, first);
    }
  });
}

}  // namespace nibblebench::gemm::cpu
