#pragma once

#include <functional>
#include <string>
#include <vector>

#include "nibblebench/device/variant.hpp"
#include "nibblebench/device/workload.hpp"

namespace nibblebench::test {

/// A variant of any family, bound to a problem and its inputs.
struct Contender {
  std::string name;  ///< With the problem, for messages.
  std::vector<Config> configs;
  std::function<Workload(const Config&)> make;
};

/// Those of a family's variants that run this problem on this device.
template <class Variant, class Problem, class Inputs>
std::vector<Contender> contenders_of(Device& device, const std::vector<Variant>& variants, const Problem& problem,
                                     const Inputs& inputs) {
  std::vector<Contender> contenders;
  for (const Variant& variant : variants) {
    if (variant.device != device.info().kind || variant.refusal(device.info(), problem)) continue;
    contenders.push_back({variant.name + "/" + params(problem).text(), variant.legal_configs(device.info(), problem),
                          [&device, variant, problem, inputs](const Config& config) {
                            return make_workload(device, variant, problem, inputs, config);
                          }});
  }
  return contenders;
}

}  // namespace nibblebench::test
