#include "nibblebench/w4a16/family.hpp"

namespace nibblebench::w4a16 {

const std::vector<Variant>& variants() {
  static const std::vector<Variant> table = {};
  return table;
}

}  // namespace nibblebench::w4a16
