#include "nibblebench/w4a16/cuda/gemm.hpp"

#include "nibblebench/w4a16/cuda/kernels.hpp"

namespace nibblebench::w4a16::cuda {

void gemm(const DeviceInfo& info, const Layout& layout, const Arguments& arguments, const std::int32_t* order,
          const Tiling& tiling, Stream stream) {
  const bool can_overlap = info.compute_capability >= 90;
  stream.overlap = stream.overlap && can_overlap;
  Operands operands{.x = arguments.x,
                    .weights = arguments.weights.row<std::uint8_t>(),
                    .blocks = blocks_of(layout),
                    .integer_zero = layout.zero_point != ZeroPoint::shift,
                    .bias = arguments.bias.empty() ? nullptr : arguments.bias.data,
                    .y = arguments.y};
  if (const auto bytes = static_cast<std::int64_t>(workspace_bytes(layout, arguments.x)); bytes > 0) {
    const std::int64_t m = arguments.x.rows;
    const View gathered{arguments.workspace.data, layout.dtype, m, bytes / size_of(layout.dtype) / m};
    launch_gather(arguments.x, order, layout.packed_k, gathered, stream);
    operands.x = gathered;
    stream.overlap = can_overlap;  // the weights load while x is gathered
  }
  switch (tiling.kernel) {
    case Kernel::gemv:
      return launch_gemv(operands, tiling, stream);
    case Kernel::mma:
      return launch_mma(operands, tiling, stream);
    case Kernel::wgmma:
      return launch_wgmma(operands, tiling, stream);
  }
}

}  // namespace nibblebench::w4a16::cuda
