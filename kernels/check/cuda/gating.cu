// The GPU's instance of the gating's reference.
#include "nibblebench/check/gating_cells.hpp"

namespace nibblebench {

template void for_each_on_cuda(Stream, std::int64_t, std::int64_t, const SpanSummaries<JudgeInner>&);

}  // namespace nibblebench
