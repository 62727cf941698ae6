#include "nibblebench/gemm/gemm.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <array>

#include "nibblebench/core/errors.hpp"
#include "nibblebench/gemm/activation_order.hpp"
#include "nibblebench/gemm/cpu/backend.hpp"
#include "nibblebench/gemm/cuda/backend.hpp"
#include "nibblebench/gemm/cuda/packing.hpp"
#include "nibblebench/quantize/quantize.hpp"

namespace nibblebench::gemm {
namespace {

bool on_cpu(const Layout& layout) { return layout.device == DeviceKind::cpu; }

Input input_for(const DeviceInfo& info, const Format& weights, const Format& activations, Sparsity sparsity) {
  if (!activations.quantized()) return Input::values;
  if (activations.code == Code::e4m3) return Input::e4m3;
  if (activations.code == Code::e5m2)
    return sparsity == Sparsity::two_of_four && info.use_hopper() ? Input::e5m2 : Input::numbers;
  const bool per_channel =
      weights.group < 0 && weights.zero == quant::Zero::fixed && (weights.bits == 4 || weights.bits == 8);
  const bool integers = per_channel || weights.rule == quant::Rule::qqq;
  return integers && activations.zero == quant::Zero::fixed ? Input::int8 : Input::numbers;
}

/// The order of the inputs follows the device's own layout.
std::size_t order_offset(const Layout& layout) {
  return on_cpu(layout) ? cpu::packed_bytes(layout) * layout.experts : cuda::packed_bytes(layout);
}

[[maybe_unused, noreturn]] void throw_no_cuda() { throw DeviceError("this build has no CUDA support"); }

}  // namespace

Layout layout_for(const DeviceInfo& info, DType dtype, std::int64_t k, std::int64_t n, const Format& weights,
                  const Format& activations, Sparsity sparsity) {
  Layout layout{info.kind, dtype, k, n, weights, sparsity, input_for(info, weights, activations, sparsity)};
  const bool has_zeros = weights.zero == quant::Zero::integer && weights.bits > 3 && layout.input == Input::values;
  const bool rarely_folds = weights.rule == quant::Rule::hqq || has_zeros;
  layout.prescale = 0;
  if (on_cpu(layout) || rarely_folds || !cuda::has_prescale(layout)) layout.prescale = -1;
  return layout;
}

Layout layout_for(const DeviceInfo& info, const quant::QuantizedView& weights, const Format& activations,
                  Stream stream) {
  require_consistent(weights);
  Layout layout =
      layout_for(info, weights.dtype, weights.k(), weights.n(), weights.format, activations, weights.sparsity());
  layout.kept_tiles = weights.tiles.columns.cols;
  if (!weights.group_index.empty()) {
    const SortedInputs sorted = sort_by_group(info.kind, weights, stream.on(info));
    layout.reordered = true;
    layout.format.group = sorted.group;
    layout.packed_k = std::ssize(sorted.order);
  }
  return layout;
}

std::optional<std::string> refusal(const Layout& layout) {
  return on_cpu(layout) ? cpu::refusal(layout) : cuda::refusal(layout);
}

void require_device(const DeviceInfo& info, const Layout& layout) {
  if (info.kind == layout.device) return;
  throw InputError(fmt::format("weights packed for {} cannot run on {}", name_of(layout.device), name_of(info.kind)));
}

std::size_t packed_bytes(const Layout& layout) {
  return order_offset(layout) + (layout.reordered ? layout.packed_k * sizeof(std::int32_t) : 0);
}

RowMajorParts row_major_parts(const Layout& layout) {
  const cuda::Packing packing = cuda::packing_of(layout);
  return {packing.tiles.pitch(), packing.scales_at};
}

ConstView tile_rows(const Layout& layout) {
  const std::optional<cuda::Packing> packing = on_cpu(layout) ? std::nullopt : cuda::find_packing(layout);
  if (!packing || packing->traits.row_major) return {};
  return {nullptr, DType::u8, packing->tiles.channel_tiles, packing->tiles.offset(1, 0)};
}

void pack(Layout& layout, std::span<const Matrix> matrices, View packed, Stream stream) {
  std::int32_t* order = nullptr;
  if (layout.reordered) {
    const SortedInputs sorted = sort_by_group(layout.device, matrices.front().even, stream);
    order = reinterpret_cast<std::int32_t*>(packed.row<std::byte>() + order_offset(layout));
    copy_and_wait(layout.device, stream, order, sorted.order.data(), sorted.order.size() * sizeof(std::int32_t));
  }
  std::vector<Source> sources;
  for (const auto& [even, odd] : matrices) sources.push_back({even, odd, layout.n, layout.packed_k, order});
  if (on_cpu(layout)) return cpu::pack(layout, sources, packed.row<std::uint8_t>(), stream.threads);
#if NIBBLEBENCH_HAS_CUDA
  cuda::pack(layout, sources, packed.row<std::uint8_t>(), stream);
#else
  throw_no_cuda();
#endif
}

Packed pack(Device& device, const quant::QuantizedView& weights, const Format& activations,
            const quant::QuantizedView& odd) {
  Layout layout = layout_for(device.info(), weights, activations, device.stream());
  if (odd.n() > 0) {
    require_consistent(odd);
    layout.n *= 2;
    layout.gated = true;
  }
  if (const auto reason = refusal(layout)) throw InputError(*reason);
  const Tensor data = device.allocate(DType::u8, 1, static_cast<std::int64_t>(packed_bytes(layout)));
  pack(layout, std::array{Matrix{weights, odd}}, data, device.stream());
  device.synchronize();
  return {layout, data};
}

bool has_panels(const DeviceInfo& info, const Layout& layout) {
  const std::optional<cuda::Packing> packing = info.use_hopper() ? cuda::find_packing(layout) : std::nullopt;
  return packing && packing->traits.row_major && packing->traits.widths != Widths::none && layout.experts == 1;
}

Tensor into_panels(Device& device, const Packed& packed) {
  constexpr std::int64_t kPanelBytes = 128;
  const WeightTiles tiles = cuda::packing_of(packed.layout).tiles;
  const ConstView rows{packed.data.data, DType::u8, tiles.channels(), tiles.pitch()};
  Tensor copy = device.upload(packed.data);  // for what follows the weights
  for (std::int64_t first = 0; first < rows.cols; first += kPanelBytes) {
    device.copy({copy.row<std::byte>() + first * rows.rows, DType::u8, rows.rows, kPanelBytes},
                rows.slice_cols(first, kPanelBytes));
  }
  device.synchronize();
  return copy;
}

std::vector<std::string> configs(const DeviceInfo& info, const Layout& layout, const Call& call) {
  return on_cpu(layout) ? simd::schedule_configs() : cuda::configs(info, layout, call);
}

Choice choose(const DeviceInfo& info, const Layout& layout, const Call& call, std::string_view config) {
  require_device(info, layout);
  if (!on_cpu(layout)) return cuda::choose(info, layout, call, config);
  return {std::string(cpu::schedule(layout, call.m, info.processors, config).config)};
}

std::size_t workspace_bytes(const DeviceInfo& info, const Layout& layout, ConstView x) {
  if (x.rows == 0) return 0;
  return on_cpu(layout) ? cpu::workspace_bytes(layout, x.rows) : cuda::workspace_bytes(info, layout, x);
}

void multiply(const DeviceInfo& info, const Layout& layout, const Arguments& arguments, Stream stream,
              std::string_view config) {
  require_device(info, layout);
  const auto* order = layout.reordered ? reinterpret_cast<const std::int32_t*>(
                                             static_cast<const std::byte*>(arguments.weights) + order_offset(layout))
                                       : nullptr;
  if (on_cpu(layout)) return cpu::multiply(layout, arguments, order, stream.on(info), config);
#if NIBBLEBENCH_HAS_CUDA
  cuda::multiply(info, layout, arguments, order, stream.on(info), config);
#else
  throw_no_cuda();
#endif
}

void finish(DeviceKind kind, const OutputPass& pass, Stream stream) {
  if (kind == DeviceKind::cpu) return cpu::finish(pass, std::max(stream.threads, 1));
#if NIBBLEBENCH_HAS_CUDA
  cuda::finish(pass, stream);
#else
  throw_no_cuda();
#endif
}

}  // namespace nibblebench::gemm
