// The GPU's instances of the norm's reference.
#include "nibblebench/linear/norm_cells.hpp"

namespace nibblebench {

template void for_each_on_cuda(Stream, std::int64_t, std::int64_t, const SpanSummaries<linear::JudgeMoments>&);
template void for_each_on_cuda(Stream, std::int64_t, std::int64_t, const linear::Normalize&);
template void for_each_on_cuda(Stream, std::int64_t, std::int64_t, const SpanSummaries<linear::JudgeResidual>&);

}  // namespace nibblebench
