// JSON within the limits of limits.hpp. Internal to this library.
#pragma once

#include <filesystem>
#include <nlohmann/json_fwd.hpp>
#include <string>
#include <string_view>

namespace nibblebench::io {

using Json = nlohmann::json;

/// Parses text that must be one JSON object. Python's NaN and Infinity read as null.
/// Throws InputError that names the file and `part` ("the header").
Json parse_json_object(std::string_view text, const std::filesystem::path& file, std::string_view part);

Json read_json_object(const std::filesystem::path& file);

/// A value as a message shows it, cut short if it is long.
std::string shown(const Json& value);

}  // namespace nibblebench::io
