#pragma once

#include <filesystem>
#include <system_error>

namespace nibblebench::io {

/// Writes a block to a new file in the folder, and removes it. Only that tells of a full disk, a quota, or a file
/// system that takes no files whatever its permissions say.
std::error_code try_writing_in(const std::filesystem::path& folder);

/// Whether the error is one of space, and not of rights.
bool means_no_room(std::error_code error);

}  // namespace nibblebench::io
