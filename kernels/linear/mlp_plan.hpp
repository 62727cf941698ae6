// An MLP as steps. Its check needs to know them too.
#pragma once

#include <array>
#include <vector>

#include "nibblebench/linear/backend.hpp"
#include "nibblebench/linear/mlp.hpp"

namespace nibblebench::linear {

/// Each is the config of gate and up, a plus sign, and that of down.
std::vector<Config> mlp_configs(const DeviceInfo& info, const Problem& problem);

/// What lies between the steps, at the start of the workspace.
struct MlpWorkspace {
  MlpWorkspace(const Problem& problem, std::int64_t m, void* memory);

  View moments;
  View inner;  ///< What down multiplies.
  std::size_t bytes = 0;
};

struct PreparedMlp : Prepared {
  std::array<gemm::Choice, 3> choices;  ///< Of gate, up and down.
};

PreparedMlp prepare_mlp(Device& device, const Problem& problem, const Mlp& mlp, const Config& config);

}  // namespace nibblebench::linear
