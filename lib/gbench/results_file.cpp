#include "nibblebench/gbench/results_file.hpp"

#include <fcntl.h>
#include <unistd.h>

#include <cerrno>
#include <fstream>

#include "nibblebench/io/disk_space.hpp"

namespace nibblebench::gbench {
namespace {

namespace fs = std::filesystem;

std::error_code last_error() { return {errno, std::generic_category()}; }

/// A device that is full refuses even no bytes.
std::error_code try_device(const fs::path& device) {
  const int descriptor = open(device.c_str(), O_WRONLY | O_CLOEXEC | O_NOCTTY | O_NONBLOCK);
  if (descriptor < 0) return last_error();
  const std::error_code error = write(descriptor, "", 0) < 0 ? last_error() : std::error_code();
  close(descriptor);
  return error;
}

}  // namespace

std::error_code why_unwritable(const fs::path& file) {
  std::error_code error;
  const fs::file_type type = fs::status(file, error).type();
  if (type == fs::file_type::not_found) {
    const fs::path folder = fs::absolute(file).parent_path();
    return fs::is_symlink(file, error) ? why_unwritable(folder / fs::read_symlink(file)) : io::try_writing_in(folder);
  }
  if (error) return error;
  if (type == fs::file_type::directory) return std::make_error_code(std::errc::is_a_directory);
  if (type == fs::file_type::character) return try_device(file);
  if (access(file.c_str(), W_OK) != 0) return last_error();
  if (type != fs::file_type::regular) return {};
  // The file may be ours to write in a folder that is not.
  const fs::path real = fs::canonical(file, error);
  if (!error) error = io::try_writing_in(real.parent_path());
  return io::means_no_room(error) ? error : std::error_code();
}

void close_json_at(const fs::path& file, std::int64_t end_of_rows) {
  // The brackets stood here before, so they need no new block.
  std::fstream text(file, std::ios::in | std::ios::out);
  text.seekp(end_of_rows) << "\n  ]\n}\n" << std::flush;
  std::error_code ignored;
  if (text) fs::resize_file(file, text.tellp(), ignored);
}

}  // namespace nibblebench::gbench
