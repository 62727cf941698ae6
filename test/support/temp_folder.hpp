#pragma once

#include <filesystem>
#include <string_view>

namespace nibblebench::test {

/// A new, empty folder that is removed with all that it holds.
class TempFolder {
 public:
  TempFolder();
  TempFolder(const TempFolder&) = delete;
  TempFolder& operator=(const TempFolder&) = delete;
  ~TempFolder();

  [[nodiscard]] const std::filesystem::path& path() const { return path_; }
  std::filesystem::path operator/(std::string_view relative) const { return path_ / relative; }

  /// Writes a file, and the folders on the way to it. Returns its path.
  std::filesystem::path write(std::string_view relative, std::string_view bytes) const;  // NOLINT(*-use-nodiscard)

 private:
  std::filesystem::path path_;
};

}  // namespace nibblebench::test
