// The tuning file's format, and its safe replacement. Internal to this library.
#pragma once

#include <filesystem>
#include <functional>
#include <map>
#include <string>

namespace nibblebench::tuning {

/// Configs by library version, then device, then Key::text.
using Choices = std::map<std::string, std::map<std::string, std::map<std::string, std::string>>>;

/// A missing or empty file has no choices. Throws InputError with the file's name and the cause.
Choices read_choices(const std::filesystem::path& file);

/// Reads, changes and replaces the file while other writers wait. Readers need not: they see the old file or the new.
void update_choices(const std::filesystem::path& file, const std::function<void(Choices&)>& change);

}  // namespace nibblebench::tuning
