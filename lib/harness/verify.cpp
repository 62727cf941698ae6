#include "nibblebench/harness/verify.hpp"

#include <limits>

namespace nibblebench {

Check verify(Device& device, const Workload& workload) { return verify(Rotation(device, workload)); }

Check verify(const Rotation& rotation, std::int64_t copy) {
  rotation.workload().launch(rotation[copy], rotation.device().stream());
  rotation.device().synchronize();
  if (const auto operand = rotation.find_overrun(copy)) {
    return {std::numeric_limits<double>::infinity(), "the kernel wrote outside " + *operand};
  }
  return rotation.workload().check(rotation[copy]);
}

}  // namespace nibblebench
