// The GPU's instances of the untimed steps: quantizing, pruning and the reference.
#include "nibblebench/linear/norm_cells.hpp"
#include "nibblebench/linear/pruning_cells.hpp"
#include "nibblebench/linear/quantizer_cells.hpp"

namespace nibblebench {

template void for_each_on_cuda(Stream, std::int64_t, std::int64_t, const SpanSummaries<linear::FindRange>&);
template void for_each_on_cuda(Stream, std::int64_t, std::int64_t, const linear::QuantizeGroup&);
template void for_each_on_cuda(Stream, std::int64_t, std::int64_t, const linear::ScaleQqqRow&);
template void for_each_on_cuda(Stream, std::int64_t, std::int64_t, const linear::StartHqq&);
template void for_each_on_cuda(Stream, std::int64_t, std::int64_t, const linear::MoveHqqZero&);
template void for_each_on_cuda(Stream, std::int64_t, std::int64_t, const linear::FinishHqq&);
template void for_each_on_cuda(Stream, std::int64_t, std::int64_t, const SpanSummaries<linear::AddUp>&);
template void for_each_on_cuda(Stream, std::int64_t, std::int64_t, const linear::Dequantize&);
template void for_each_on_cuda(Stream, std::int64_t, std::int64_t, const linear::PruneRun&);
template void for_each_on_cuda(Stream, std::int64_t, std::int64_t, const linear::MeasureTile&);
template void for_each_on_cuda(Stream, std::int64_t, std::int64_t, const linear::KeepTiles&);
template void for_each_on_cuda(Stream, std::int64_t, std::int64_t, const SpanSummaries<linear::JudgeMoments>&);
template void for_each_on_cuda(Stream, std::int64_t, std::int64_t, const linear::Normalize&);

}  // namespace nibblebench
