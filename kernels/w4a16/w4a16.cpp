// Packed weights are the device's own layout, followed under activation order by the order of the inputs.
#include "nibblebench/w4a16/w4a16.hpp"

#include <fmt/format.h>

#include "nibblebench/common/for_each.hpp"
#include "nibblebench/common/pipeline/choose.hpp"
#include "nibblebench/core/errors.hpp"
#include "nibblebench/w4a16/cpu/gemm.hpp"
#include "nibblebench/w4a16/cuda/gemm.hpp"
#include "nibblebench/w4a16/family.hpp"
#include "nibblebench/w4a16/weights.hpp"

namespace nibblebench::w4a16 {
namespace {

std::int64_t order_offset(const Layout& layout) {
  const std::size_t bytes =
      layout.device == DeviceKind::cpu ? cpu::packed_bytes(layout) : cuda::blocks_of(layout).bytes();
  return static_cast<std::int64_t>(bytes);
}

std::int64_t packed_bytes(const Layout& layout) {
  return order_offset(layout) + (layout.reordered ? layout.packed_k * size_of(DType::i32) : 0);
}

PackedWeights pack_in_order(Device& device, Layout layout, const Int4View& weights) {
  if (layout.device == DeviceKind::cuda && cuda::can_prescale(layout)) {
    layout.prescale = cuda::find_prescale(device, weights);
  }
  PackedWeights packed{layout, device.allocate(DType::u8, 1, packed_bytes(layout))};
  if (layout.device == DeviceKind::cpu) {
    cpu::pack(device, layout, weights, packed.data.slice_cols(0, order_offset(layout)));
  } else {
    const cuda::Blocks blocks = cuda::blocks_of(layout);
    for_each(device, std::int64_t{blocks.channel_blocks} * cuda::kBlockChannels / 2,
             std::int64_t{blocks.steps} * cuda::kSlicesPerStep,
             cuda::PackPiece{weights, blocks, cuda::scale_sets_of(layout), layout.prescale,
                             packed.data.row<std::uint8_t>()});
  }
  return packed;
}

// On a CPU the gathered x lies at the start of the workspace.
std::int64_t cpu_gather_bytes(const Layout& layout, std::int64_t m) {
  return layout.reordered ? round_up(static_cast<std::int64_t>(checked_bytes(layout.dtype, m, layout.packed_k)), 256)
                          : 0;
}

void cpu_gemm(const Layout& layout, Arguments arguments, const std::int32_t* order, std::string_view config,
              Stream stream) {
  const simd::Schedule schedule = cpu::schedule(config, arguments.x.rows, layout.n, stream.threads);
  if (layout.reordered) {
    const ConstView x = arguments.x;
    const View gathered{arguments.workspace.data, layout.dtype, x.rows, layout.packed_k};
#pragma omp parallel for num_threads(stream.threads) if (x.rows > 1)
    for (std::int64_t m = 0; m < x.rows; ++m) {
      const auto* from = x.row<std::uint16_t>(m);
      auto* to = gathered.row<std::uint16_t>(m);
      for (std::int64_t k = 0; k < layout.packed_k; ++k) to[k] = order[k] < 0 ? 0 : from[order[k]];
    }
    const std::int64_t used = cpu_gather_bytes(layout, x.rows);
    arguments.x = gathered;
    arguments.workspace = arguments.workspace.slice_cols(used, arguments.workspace.cols - used);
  }
  cpu::gemm(layout, arguments, schedule, stream);
}

}  // namespace

PackedWeights pack(Device& device, const Int4View& weights) {
  require_weights(device, weights);
  Layout layout{device.info().kind, weights.dtype(), weights.k, weights.n(), weights.group, weights.zero_point};
  PackedWeights packed;
  if (weights.group_index.empty()) {
    packed = pack_in_order(device, layout, weights);
  } else {
    const SortedWeights sorted = sort_by_group(device, weights);
    layout.reordered = true;
    layout.group = sorted.weights.group;
    layout.packed_k = sorted.weights.k;
    packed = pack_in_order(device, layout, view_of(sorted.weights));
    device.copy({packed.data.row<std::byte>() + order_offset(layout), DType::i32, 1, layout.packed_k}, sorted.order);
  }
  device.synchronize();  // the result is then good on any stream
  return packed;
}

std::size_t workspace_bytes(const DeviceInfo& info, const Layout& layout, ConstView x) {
  if (x.rows == 0) return 0;
  if (layout.device == DeviceKind::cuda) return cuda::workspace_bytes(info, layout, x);
  return cpu_gather_bytes(layout, x.rows) + cpu::workspace_bytes(layout, x.rows);
}

void gemm(const DeviceInfo& info, const Layout& layout, const Arguments& arguments, Stream stream,
          std::string_view config) {
  if (info.kind != layout.device) {
    throw InputError(fmt::format("weights packed for {} cannot run on {}", name_of(layout.device), name_of(info.kind)));
  }
  require_arguments(layout, arguments, packed_bytes(layout), workspace_bytes(info, layout, arguments.x));
  if (arguments.x.rows == 0) return;
  const auto* order =
      layout.reordered
          ? reinterpret_cast<const std::int32_t*>(arguments.weights.row<std::byte>() + order_offset(layout))
          : nullptr;
  if (layout.device == DeviceKind::cpu) {
    stream.threads = std::max(stream.threads, 1);
    cpu_gemm(layout, arguments, order, config, stream);
  } else {
#if NIBBLEBENCH_HAS_CUDA
    cuda::gemm(info, layout, arguments, order,
               pipeline::choose_tiling(cuda::task_of(info, layout, arguments.x.rows), config), stream);
#else
    throw DeviceError("this build has no CUDA support");
#endif
  }
}

}  // namespace nibblebench::w4a16
