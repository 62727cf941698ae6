#include "nibblebench/core/version.hpp"

namespace nibblebench {

std::string_view library_version() { return NIBBLEBENCH_VERSION; }

}  // namespace nibblebench
