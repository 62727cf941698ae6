// The GPU's instances of the packers.
#include "nibblebench/common/for_each.hpp"
#include "nibblebench/linear/cuda/packers.hpp"
#include "nibblebench/linear/cuda/wide.hpp"

namespace nibblebench {

template void for_each_on_cuda(Stream, std::int64_t, std::int64_t, const linear::cuda::PackLane&);
template void for_each_on_cuda(Stream, std::int64_t, std::int64_t, const linear::cuda::FindUnfoldable&);
template void for_each_on_cuda(Stream, std::int64_t, std::int64_t, const linear::cuda::PackChannelScale&);
template void for_each_on_cuda(Stream, std::int64_t, std::int64_t, const linear::cuda::wide::PackChunk&);

}  // namespace nibblebench
