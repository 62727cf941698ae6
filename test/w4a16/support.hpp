#pragma once

#include <catch2/catch_test_macros.hpp>
#include <functional>
#include <vector>

#include "nibblebench/harness/verify.hpp"
#include "nibblebench/w4a16/family.hpp"
#include "support/devices.hpp"
#include "support/tensors.hpp"

namespace nibblebench::test {

constexpr std::size_t kXOperand = 0;
constexpr std::size_t kYOperand = 3;
constexpr std::size_t kWorkspaceOperand = 4;

enum class Configs : std::uint8_t { chosen, all };

/// Calls visit(workload) for each variant that runs these inputs on this device. At least one must.
inline void for_each_workload(Device& device, const w4a16::Inputs& inputs, Configs which,
                              const std::function<void(const Workload&)>& visit) {
  const w4a16::Problem problem = problem_of(inputs);
  int visited = 0;
  for (const w4a16::Variant& variant : w4a16::variants()) {
    if (variant.device != device.info().kind || variant.refusal(device.info(), problem)) continue;
    if (device.info().portable && variant.name != "auto") continue;  // the others have only one path
    std::vector<Config> configs =
        which == Configs::all ? variant.legal_configs(device.info(), problem) : std::vector<Config>();
    configs.emplace_back();
    for (const Config& config : configs) {
      const Workload workload = make_workload(device, variant, problem, inputs, config);
      INFO(variant.name << " " << params(problem).text() << " " << workload.label);
      visit(workload);
      ++visited;
    }
  }
  REQUIRE(visited > 0);
}

inline void check_variants(Device& device, const w4a16::Inputs& inputs, Configs which = Configs::all) {
  for_each_workload(device, inputs, which, [&](const Workload& workload) {
    const Check check = verify(device, workload);
    INFO(check.worst);
    CHECK(check.passed());
  });
}

/// Every variant and config must give exactly these values.
inline void check_exact(Device& device, const w4a16::Inputs& inputs, const std::vector<float>& expected) {
  for_each_workload(device, inputs, Configs::all, [&](const Workload& workload) {
    const Rotation rotation(device, workload);
    CHECK(verify(rotation).passed());
    CHECK((values_of(device, rotation[0][kYOperand]) == expected));
  });
}

}  // namespace nibblebench::test
