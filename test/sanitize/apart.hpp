// Runs kernels so that a memory checker can see their faults. A Rotation would hide them: it keeps its operands in one
// allocation, and fills the workspace.
#pragma once

#include <array>
#include <set>
#include <string>
#include <vector>

#include "support/contenders.hpp"
#include "support/devices.hpp"
#include "support/placement.hpp"

namespace nibblebench::test {

/// So few that a small problem has more tiles than SMs.
constexpr int kSmallGpuProcessors = 3;

/// A product whose last tile is cut in every dimension.
constexpr std::array<std::int64_t, 5> kCutTokens{7, 13, 45, 90, 250};
constexpr std::int64_t kCutK = 904;
constexpr std::int64_t kCutN = 200;

constexpr Placement kMisaligned{.offset = 1, .gap = 3};

/// A GPU as one with kSmallGpuProcessors SMs, whose allocations are cudaMalloc's. A CPU stays as it is.
Device& small(Device& device);

/// Launches once, with each operand in an allocation that ends where it does, and checks the results. The first operand
/// and the first output lie as `placement` says.
void check_apart(Device& device, const Contender& contender, const Config& config, Placement placement = {});

/// Picks from many configs the few that between them run every compiled kernel, and every path through the main loop.
class Coverage {
 public:
  /// The configs that add something. A ring gets its fewest stages, so that a short K goes round it.
  /// `instance` tells the kernels' formats apart; a config that is no tiling counts anew for each `occasion`.
  std::vector<Config> pick(const std::vector<Config>& configs, const std::string& instance,
                           const std::string& occasion);

  /// Such as "wgmma, 64 tokens" after the instance, and "balanced".
  [[nodiscard]] const std::set<std::string>& reached() const { return reached_; }

 private:
  std::set<std::string> reached_;
};

}  // namespace nibblebench::test
