#include "nibblebench/w4a16/cuda/gemm.hpp"

#include <optional>

#include "nibblebench/common/pipeline/estimate.hpp"

namespace nibblebench::w4a16::cuda {
namespace {

/// Where in the workspace x is copied first, if it is.
std::optional<std::size_t> copy_offset(const DeviceInfo& info, const Layout& layout, ConstView x,
                                       const pipeline::Tiling& tiling) {
  if (gathered_columns(layout, x) > 0) return pipeline::workspace_bytes(info, x.rows);
  if (x.stride % 64 == 0 || !copies_ragged_rows(tiling, task_of(info, layout, x.rows))) return std::nullopt;
  return used_workspace_bytes(tiling, info);
}

}  // namespace

void gemm(const DeviceInfo& info, const Layout& layout, const Arguments& arguments, const std::int32_t* order,
          const pipeline::Tiling& tiling, Stream stream) {
  const bool can_overlap = info.compute_capability >= 90;
  stream.overlap = stream.overlap && can_overlap;
  Call call{.operands = {arguments.x, arguments.weights.row<std::uint8_t>(), blocks_of(layout), arguments.y,
                         arguments.workspace.data},
            .parameters = {.bias = arguments.bias.empty() ? nullptr : arguments.bias.data,
                           .scale_sets = scale_sets_of(layout),
                           .integer_zero = layout.zero_point != ZeroPoint::shift,
                           .prescale = layout.prescale},
            .tiling = tiling,
            .stream = stream};
  if (const auto offset = copy_offset(info, layout, arguments.x, tiling)) {
    const View gathered{arguments.workspace.row<std::byte>() + *offset, layout.dtype, arguments.x.rows,
                        round_up(layout.packed_k, 64)};
    launch_gather(arguments.x, order, layout.packed_k, gathered, stream);
    call.operands.x = gathered;
    call.stream.overlap = can_overlap;  // the weights load while x is gathered
  }
  if (is_wgmma(tiling.kernel)) return launch_wgmma(info, call);
  tiling.kernel == pipeline::Kernel::gemv ? launch_gemv(call) : launch_mma(call);
}

}  // namespace nibblebench::w4a16::cuda
