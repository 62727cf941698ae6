#pragma once

#include <cstdint>

#include "nibblebench/harness/rotation.hpp"

namespace nibblebench {

/// Launches once into poisoned, guarded memory and judges the results. A write outside an operand is an infinite error.
Check verify(Device& device, const Workload& workload);

/// The same on one copy of a rotation that is new or has been reset. The results stay in `rotation[copy]`.
Check verify(const Rotation& rotation, std::int64_t copy = 0);

}  // namespace nibblebench
