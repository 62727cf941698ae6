#include "nibblebench/w4a16/marlin/plan.hpp"

#include <fmt/format.h>

namespace nibblebench::w4a16::marlin {

std::vector<Plan> legal_plans(const DeviceInfo& info, const Problem& problem) {
  const int tokens = tiled::pipeline_for(info, kPipelines, problem.m).tile.tokens;
  std::vector<Plan> plans;
  for (const tiled::Pipeline& pipeline : kPipelines) {
    const bool suits = pipeline.tile.tokens == tokens || pipeline.tile.tokens == tokens / 2;
    if (!suits || pipeline.shared_bytes() > info.shared_memory_bytes) continue;
    plans.push_back({pipeline, tiled::Stripes::even});
    plans.push_back({pipeline, tiled::Stripes::aligned});
  }
  return plans;
}

Plan choose_plan(const DeviceInfo& info, const Problem& problem) {
  return {tiled::pipeline_for(info, kPipelines, problem.m), tiled::Stripes::even};
}

Config config_of(const Plan& plan) {
  return fmt::format("{}x{}-{}", plan.pipeline.tile.channels, plan.pipeline.tile.tokens,
                     plan.stripes == tiled::Stripes::even ? "even" : "aligned");
}

tiled::Schedule schedule_of(const DeviceInfo& info, const Problem& problem, const Plan& plan) {
  return tiled::striped_schedule(problem, plan.pipeline, info.processors * plan.pipeline.resident, plan.stripes);
}

std::size_t workspace_bytes(const DeviceInfo& info, const Problem& problem, const Plan& plan) {
  return schedule_of(info, problem, plan).workspace_bytes();
}

}  // namespace nibblebench::w4a16::marlin
