#include "nibblebench/w4a16/cuda/gemm.hpp"

namespace nibblebench::w4a16::cuda {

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
  if (const std::int64_t columns = gathered_columns(layout, arguments.x); columns > 0) {
    const std::int64_t m = arguments.x.rows;
    const View gathered{arguments.workspace.row<std::byte>() + pipeline::workspace_bytes(info, m), layout.dtype, m,
                        columns};
    launch_gather(arguments.x, order, layout.packed_k, gathered, stream);
    call.operands.x = gathered;
    call.stream.overlap = can_overlap;  // the weights load while x is gathered
  }
  if (is_wgmma(tiling.kernel)) return launch_wgmma(info, call);
  tiling.kernel == pipeline::Kernel::gemv ? launch_gemv(call) : launch_mma(call);
}

}  // namespace nibblebench::w4a16::cuda
