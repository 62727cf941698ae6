#pragma once

#include <catch2/catch_test_macros.hpp>
#include <functional>
#include <string>
#include <vector>

#include "nibblebench/harness/verify.hpp"
#include "nibblebench/linear/family.hpp"
#include "support/devices.hpp"
#include "support/tensors.hpp"

namespace nibblebench::test::layers {

enum OperandIndex : std::uint8_t { kX, kWeights, kY, kMoments, kWorkspace };

inline std::string describe(const linear::Problem& problem) {
  return problem.recipe.name + "/" + params(problem).text();
}

inline Workload workload_of(Device& device, const linear::Problem& problem, const linear::Inputs& inputs,
                            const Config& config = {}) {
  const std::size_t index = device.info().kind == DeviceKind::cpu ? 0 : 1;
  return make_workload(device, linear::variants(problem.recipe).at(index), problem, inputs, config);
}

/// Whether the device refuses the problem, which only a GPU may do, and only in f32.
inline bool is_refused(Device& device, const linear::Problem& problem) {
  const Refusal reason = refusal(device.info(), problem);
  INFO(reason.value_or(""));
  CHECK((!reason || (device.info().kind == DeviceKind::cuda && problem.dtype == DType::f32)));
  return reason.has_value();
}

/// Calls visit(problem) with each typical recipe that the device runs in this shape.
inline void for_each_recipe(Device& device, linear::Problem problem,
                            const std::function<void(const linear::Problem&)>& visit) {
  for (const linear::Recipe& recipe : linear::typical_recipes()) {
    problem.recipe = recipe;
    INFO(describe(problem));
    if (!is_refused(device, problem)) visit(problem);
  }
}

/// y, after a launch that passed its check.
inline std::vector<float> checked_outputs(Device& device, const linear::Problem& problem, const linear::Inputs& inputs,
                                          const Config& config = {}) {
  const Rotation rotation(device, workload_of(device, problem, inputs, config));
  const Check check = verify(rotation);
  INFO(describe(problem) << " " << rotation.workload().label << ": " << check.worst << ", error " << check.error);
  CHECK(check.passed());
  return values_of(device, rotation[0][kY]);
}

}  // namespace nibblebench::test::layers
