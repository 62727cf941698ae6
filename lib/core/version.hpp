#pragma once

#include <string_view>

namespace nibblebench {

/// The release of these libraries, such as "0.1.0".
std::string_view library_version();

}  // namespace nibblebench
