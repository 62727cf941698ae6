// The search for a variant's fastest config on one problem.
#pragma once

#include <functional>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "nibblebench/device/variant.hpp"
#include "nibblebench/device/workload.hpp"

namespace nibblebench {

struct Candidate {
  Config config;                        ///< Empty for a variant's own choice that is none of its legal configs.
  std::string failure;                  ///< Why it was dropped; empty if it was not.
  double seconds = 0;                   ///< The median time of one launch.
  std::optional<double> final_seconds;  ///< The same from the second, longer race, for those that were in it.
};

struct Tuning {
  std::vector<Candidate> candidates;  ///< The first is what the variant chooses by itself.
  std::optional<Config> choice;       ///< Nothing when every candidate was dropped.
};

/// Prepares one variant, with any config, on inputs that are already on the device.
using WorkloadMaker = std::function<Workload(const Config&)>;

/// Checks and times each config with cold operands, then races the fastest against the variant's own choice, which
/// wins unless it is slower by more than the noise. `budget_seconds` is the timed work for each candidate: five
/// batches, each of one rotation at the least. Call warm_up first. Throws DeviceError if the device is lost.
Tuning tune(Device& device, std::span<const Config> configs, const WorkloadMaker& make_workload, double budget_seconds);

/// A CPU needs more, as other work disturbs it.
constexpr double default_tuning_budget(DeviceKind kind) { return kind == DeviceKind::cuda ? 2e-3 : 25e-3; }

}  // namespace nibblebench
