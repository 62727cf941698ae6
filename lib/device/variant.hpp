#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "nibblebench/device/device.hpp"

namespace nibblebench {

/// One setting of a variant's tuning axes, as text that can be printed and stored. Empty leaves the choice to the
/// variant.
using Config = std::string;

/// Why a variant cannot run a problem, or nothing when it can.
using Refusal = std::optional<std::string>;

/// One row of a family's table. Tests, benchmarks and the tuner all walk that table.
template <class Problem, class Inputs, class Prepared>
struct BasicVariant {
  std::string name;
  DeviceKind device = DeviceKind::cpu;

  /// Unset when the variant runs every valid problem.
  std::function<Refusal(const DeviceInfo&, const Problem&)> supports;

  /// Every legal config. Unset when there is nothing to tune.
  std::function<std::vector<Config>(const DeviceInfo&, const Problem&)> configs;

  /// Does the untimed work and returns the launcher. Throws InputError for a config that is not legal.
  std::function<Prepared(Device&, const Problem&, const Inputs&, const Config&)> prepare;

  [[nodiscard]] Refusal refusal(const DeviceInfo& info, const Problem& problem) const {
    return supports ? supports(info, problem) : std::nullopt;
  }

  [[nodiscard]] std::vector<Config> legal_configs(const DeviceInfo& info, const Problem& problem) const {
    return configs ? configs(info, problem) : std::vector<Config>();
  }
};

}  // namespace nibblebench
