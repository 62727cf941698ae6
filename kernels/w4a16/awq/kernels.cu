#include "nibblebench/w4a16/awq/kernels.hpp"

#include "nibblebench/common/for_each.hpp"
#include "nibblebench/w4a16/awq/gemv.cuh"
#include "nibblebench/w4a16/awq/strip.cuh"

namespace nibblebench {

template void for_each_on_cuda(Stream, std::int64_t, std::int64_t, const w4a16::awq::PackCodes&);
template void for_each_on_cuda(Stream, std::int64_t, std::int64_t, const w4a16::awq::PackGroup&);
template void for_each_on_cuda(Stream, std::int64_t, std::int64_t, const w4a16::awq::UnpackPair&);

namespace w4a16::awq {
namespace {

template <int Warps = kLargestSplit>
void launch_gemv(int split, const tiled::Call& call, const Sections& sections, Stream stream) {
  if constexpr (Warps > 1) {
    if (split < Warps) return launch_gemv<Warps / 2>(split, call, sections, stream);
  }
  launch(gemv_kernel<Warps>, {dim3(ceil_div(call.n, kGemvChannels)), Warps * kWarpSize}, stream, call, sections);
}

}  // namespace

void enqueue(const DeviceInfo& info, const Problem& problem, const Plan& plan, const Arguments& arguments,
             Stream stream) {
  const tiled::Call call = tiled::call_of(problem, arguments);
  if (uses_gemv(problem)) {
    launch_gemv(plan.split, call, sections_of(problem.k, problem.n, call.groups), stream);
  } else {
    tiled::launch_gemm<Strip, kPipelines>(info, schedule_of(info, problem, plan), call, stream);
  }
}

}  // namespace w4a16::awq
}  // namespace nibblebench
