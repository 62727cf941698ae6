// The GPU's instances of the check's cells.
#include "nibblebench/moe/check_cells.hpp"

namespace nibblebench {

template void for_each_on_cuda(Stream, std::int64_t, std::int64_t, const moe::GatherRows&);
template void for_each_on_cuda(Stream, std::int64_t, std::int64_t, const moe::AddWeighted&);
template void for_each_on_cuda(Stream, std::int64_t, std::int64_t, const SpanSummaries<moe::JudgeOutput>&);

}  // namespace nibblebench
