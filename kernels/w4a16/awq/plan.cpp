#include "nibblebench/w4a16/awq/plan.hpp"

#include <algorithm>
#include <string>

namespace nibblebench::w4a16::awq {
namespace {

constexpr int kGemvWarpsPerSm = 32;
constexpr int kMostSplitBlocksPerSm = 32;

std::int64_t gemm_tiles(const DeviceInfo& info, const Problem& problem) {
  return tiled::pipeline_for(info, kPipelines, problem.m).tile.count(problem.m, problem.n);
}

}  // namespace

std::vector<Plan> legal_plans(const DeviceInfo& info, const Problem& problem) {
  std::int64_t most = std::min<std::int64_t>(kLargestSplit, problem.k / tiled::kGroup);
  if (!uses_gemv(problem)) {
    most = std::min(most, std::int64_t{kMostSplitBlocksPerSm} * info.processors / gemm_tiles(info, problem));
  }
  std::vector<Plan> plans{{1}};
  for (int split = 2; split <= most; split *= 2) plans.push_back({split});
  return plans;
}

Plan choose_plan(const DeviceInfo& info, const Problem& problem) {
  const bool gemv = uses_gemv(problem);
  const std::int64_t unsplit = gemv ? ceil_div(problem.n, kGemvChannels) : gemm_tiles(info, problem);
  const int per_sm = gemv ? kGemvWarpsPerSm : tiled::pipeline_for(info, kPipelines, problem.m).resident;
  Plan chosen;
  for (const Plan& plan : legal_plans(info, problem)) {
    if (unsplit * plan.split <= std::int64_t{per_sm} * info.processors) chosen = plan;
  }
  return chosen;
}

Config config_of(const Plan& plan) { return "split" + std::to_string(plan.split); }

tiled::Schedule schedule_of(const DeviceInfo& info, const Problem& problem, const Plan& plan) {
  return tiled::split_schedule(problem, tiled::pipeline_for(info, kPipelines, problem.m), plan.split);
}

std::size_t workspace_bytes(const DeviceInfo& info, const Problem& problem, const Plan& plan) {
  return uses_gemv(problem) ? 0 : schedule_of(info, problem, plan).workspace_bytes();
}

}  // namespace nibblebench::w4a16::awq
