#include "nibblebench/w4a16/awq/variant.hpp"
#include "nibblebench/w4a16/family.hpp"
#include "nibblebench/w4a16/marlin/variant.hpp"

namespace nibblebench::w4a16 {

const std::vector<Variant>& variants() {
  static const std::vector<Variant> table = {
#if NIBBLEBENCH_HAS_CUDA
      awq::variant(),
      marlin::variant(),
#endif
  };
  return table;
}

}  // namespace nibblebench::w4a16
