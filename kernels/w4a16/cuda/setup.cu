// The GPU's instances of the untimed, per-element steps.
#include "nibblebench/common/for_each.hpp"
#include "nibblebench/w4a16/cuda/block_layout.hpp"
#include "nibblebench/w4a16/weight_cells.hpp"

namespace nibblebench {

template void for_each_on_cuda(Stream, std::int64_t, std::int64_t, const w4a16::DrawGroup&);
template void for_each_on_cuda(Stream, std::int64_t, std::int64_t, const w4a16::QuantizeGroup&);
template void for_each_on_cuda(Stream, std::int64_t, std::int64_t, const w4a16::DequantizeWeight&);
template void for_each_on_cuda(Stream, std::int64_t, std::int64_t, const w4a16::SortCodes&);
template void for_each_on_cuda(Stream, std::int64_t, std::int64_t, const w4a16::cuda::RuleOutPrescales&);
template void for_each_on_cuda(Stream, std::int64_t, std::int64_t, const w4a16::cuda::PackPiece&);

}  // namespace nibblebench
