// The GPU's instances of the reference.
#include "nibblebench/rmsnorm_quant/reference.hpp"

namespace nibblebench {

using rmsnorm_quant::reference::FindPeak;
using rmsnorm_quant::reference::JudgeElements;
using rmsnorm_quant::reference::SumSquares;

template void for_each_on_cuda(Stream, std::int64_t, std::int64_t, const SpanSummaries<SumSquares>&);
template void for_each_on_cuda(Stream, std::int64_t, std::int64_t, const SpanSummaries<FindPeak>&);
template void for_each_on_cuda(Stream, std::int64_t, std::int64_t, const SpanSummaries<JudgeElements>&);

}  // namespace nibblebench
