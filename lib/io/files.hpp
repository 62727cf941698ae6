#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <memory>
#include <string>
#include <string_view>

namespace nibblebench::io {

/// Throws InputError with the message "FILE: cause".
[[noreturn]] void reject(const std::filesystem::path& file, std::string_view cause);

/// Text from a file as a message shows it: in quotes, with control characters escaped, and cut short if it is long.
std::string in_quotes(std::string_view text);

/// A regular file, mapped read-only. Copies share the mapping.
class MappedFile {
 public:
  /// Throws InputError.
  explicit MappedFile(const std::filesystem::path& path);

  [[nodiscard]] std::string_view bytes() const { return {data_.get(), size_}; }

 private:
  std::shared_ptr<const char> data_;
  std::size_t size_ = 0;
};

/// A text file as UTF-8, without its byte order mark. UTF-16 with such a mark is converted. Throws InputError.
std::string read_text(const std::filesystem::path& path, std::int64_t max_bytes);

}  // namespace nibblebench::io
