#pragma once

#include <catch2/catch_test_macros.hpp>
#include <string_view>

#include "nibblebench/harness/verify.hpp"
#include "nibblebench/rmsnorm_quant/family.hpp"

namespace nibblebench::rmsnorm_quant {

inline const Variant& variant_named(const Device& device, std::string_view name) {
  for (const Variant& variant : variants()) {
    if (variant.device == device.info().kind && variant.name == name) return variant;
  }
  throw std::logic_error("no such variant");
}

/// Launches once between guard bytes, requires the check to pass, and returns the inputs and results on the host.
inline NamedTensors run_checked(Device& device, const Workload& workload) {
  const Rotation rotation(device, workload);
  const Check check = verify(rotation);
  INFO(workload.label << ": " << check.worst);
  CHECK(check.passed());
  return workload.saved(rotation[0]);
}

inline NamedTensors run_checked(Device& device, std::string_view variant, const Problem& problem, const Inputs& inputs,
                                const Config& config = {}) {
  INFO(variant << " " << params(problem).text());
  return run_checked(device, make_workload(device, variant_named(device, variant), problem, inputs, config));
}

}  // namespace nibblebench::rmsnorm_quant
