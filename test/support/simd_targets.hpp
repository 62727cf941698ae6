#pragma once

#include <hwy/targets.h>

#include <catch2/catch_message.hpp>
#include <cstdint>
#include <memory>

namespace nibblebench::test {

/// Runs the body once for each instruction set that Highway can dispatch to on this CPU.
template <class Body>
void for_each_simd_target(const Body& body) {
  const auto allow_all = [](void*) { hwy::SetSupportedTargetsForTest(0); };
  const std::shared_ptr<void> on_exit(nullptr, allow_all);
  for (const std::int64_t target : hwy::SupportedAndGeneratedTargets()) {
    INFO("SIMD target " << hwy::TargetName(target));
    hwy::SetSupportedTargetsForTest(target);
    body();
  }
}

}  // namespace nibblebench::test
