// Internal to this library.
#pragma once

#include <cstdint>
#include <filesystem>
#include <system_error>

namespace nibblebench::gbench {

/// No error if the file can be written and its disk has room. Leaves an existing one as it is.
std::error_code why_unwritable(const std::filesystem::path& file);

/// Makes a JSON file valid again after its disk filled up in the middle of a row.
void close_json_at(const std::filesystem::path& file, std::int64_t end_of_rows);

}  // namespace nibblebench::gbench
