#include "nibblebench/core/text.hpp"

#include <fmt/format.h>

#include <filesystem>

namespace nibblebench {
namespace {

std::optional<std::string> utf8_from_utf16(std::string_view bytes, bool big_endian) {
  if (bytes.size() % 2 != 0) return std::nullopt;
  const auto byte = [&](std::size_t at) { return static_cast<unsigned char>(bytes[big_endian ? at ^ 1 : at]); };
  std::u16string units(bytes.size() / 2, u'\0');
  for (std::size_t i = 0; i < units.size(); ++i) units[i] = static_cast<char16_t>(byte(2 * i) | byte(2 * i + 1) << 8);
  try {
    // The standard library's only converter that is neither deprecated nor tied to a locale.
    return std::filesystem::path(units).string();
  } catch (const std::filesystem::filesystem_error&) {
    return std::nullopt;
  }
}

}  // namespace

std::optional<std::string> as_utf8(std::string_view bytes) {
  if (bytes.starts_with("\xff\xfe") || bytes.starts_with("\xfe\xff")) {
    return utf8_from_utf16(bytes.substr(2), bytes[0] == '\xfe');
  }
  // Without a mark, UTF-16 shows in the zero halves of the ASCII characters that every format starts with.
  const auto is_ascii_unit = [&](std::size_t low) { return bytes[low] != '\0' && bytes[low ^ 1] == '\0'; };
  for (const std::size_t low : {0, 1}) {
    if (bytes.size() >= 4 && is_ascii_unit(low) && is_ascii_unit(low + 2)) return utf8_from_utf16(bytes, low == 1);
  }
  constexpr std::string_view kUtf8Mark = "\xef\xbb\xbf";
  return std::string(bytes.substr(bytes.starts_with(kUtf8Mark) ? kUtf8Mark.size() : 0));
}

std::string printable(std::string_view text, std::size_t longest) {
  const std::string quoted = fmt::format("{:?}", text.substr(0, longest));
  std::string result;
  for (std::size_t at = 1; at + 1 < quoted.size(); ++at) {
    if (quoted[at] == '\\' && (quoted[at + 1] == '\\' || quoted[at + 1] == '"')) ++at;  // these two need no escape
    result += quoted[at];
  }
  return text.size() > longest ? result + "..." : result;
}

}  // namespace nibblebench
