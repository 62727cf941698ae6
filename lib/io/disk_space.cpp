#include "nibblebench/io/disk_space.hpp"

#include <unistd.h>

#include <array>
#include <cerrno>
#include <cstdlib>
#include <string>

namespace nibblebench::io {

std::error_code try_writing_in(const std::filesystem::path& folder) {
  std::string name = folder / ".probe-XXXXXX";
  const int file = mkstemp(name.data());
  if (file < 0) return {errno, std::generic_category()};
  const std::array<char, 4096> block{};
  std::error_code error;
  for (std::size_t left = block.size(); left > 0 && !error;) {
    const ssize_t written = write(file, block.data(), left);
    if (written < 0) error.assign(errno, std::generic_category());
    left -= written;
  }
  // A network file system reports a full disk only here.
  if (close(file) != 0 && !error) error.assign(errno, std::generic_category());
  unlink(name.c_str());
  return error;
}

bool means_no_room(std::error_code error) {
  return error.value() == ENOSPC || error.value() == EDQUOT || error.value() == EFBIG;
}

}  // namespace nibblebench::io
