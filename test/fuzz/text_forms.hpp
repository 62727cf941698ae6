// Binary files written as text. Changing a real one at random nearly always breaks its lengths and offsets, and the
// reader would stop there; here they are worked out after the change.
#pragma once

#include <filesystem>
#include <string>
#include <string_view>

#include "support/temp_folder.hpp"

namespace nibblebench::fuzz {

/// Removes the first line from `text`, and returns it without its end.
std::string_view take_line(std::string_view& text);

/// Text that starts with a brace is a header on one line, and then the data. Anything else is the file itself.
std::string safetensors_from_header_line(std::string_view text);

/// Beside the checkpoint's folder, in which "up" is a link to their parent. It has the tensors of the last shard.
constexpr std::string_view kFileOutside = "outside.safetensors";

/// Writes a checkpoint, and returns its folder. A line "@NAME" starts each file, and only the usual names count.
/// A safetensors file has a line for each tensor, "NAME DTYPE EXTENT... = VALUE...", whose values are the elements'
/// bits, repeated as needed.
std::filesystem::path write_checkpoint(const test::TempFolder& scratch, std::string_view text);

}  // namespace nibblebench::fuzz
