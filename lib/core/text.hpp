// Text that comes from users' files.
#pragma once

#include <cstddef>
#include <optional>
#include <string>
#include <string_view>

namespace nibblebench {

/// A text file's bytes as UTF-8, without a byte order mark. UTF-16 is converted; nothing if it is not valid.
std::optional<std::string> as_utf8(std::string_view bytes);

/// For a message: its first bytes, with control characters and broken UTF-8 escaped, so that a file can neither flood
/// the terminal nor drive it.
std::string printable(std::string_view text, std::size_t longest = 200);

}  // namespace nibblebench
