#pragma once

#include <sys/types.h>

#include <filesystem>
#include <string>
#include <vector>

#include "support/temp_folder.hpp"

namespace nibblebench::test {

using Strings = std::vector<std::string>;

struct Finished {
  int status = 0;  ///< Negative for the signal that killed the process.
  std::string out;
  std::string err;

  [[nodiscard]] Strings out_lines() const;
};

/// A child process whose working folder and cache folder are `folder`.
class Process {
 public:
  /// The command may start with NAME=VALUE settings. Stderr goes to `terminal` where one is given.
  Process(const TempFolder& folder, const Strings& command, const std::filesystem::path& terminal = {});
  Process(const Process&) = delete;
  Process& operator=(const Process&) = delete;
  ~Process();

  void send(int signal) const;
  Finished wait();

 private:
  TempFolder streams_;
  pid_t id_ = 0;
};

/// This test program.
std::filesystem::path own_path();

/// The command that runs the benchmark program, which lies beside this one in a build and in a bundle.
Strings nibblebench_command(const Strings& arguments);

Finished run_nibblebench(const TempFolder& folder, const Strings& arguments);

/// Empty when the file is missing.
std::string contents_of(const std::filesystem::path& file);

}  // namespace nibblebench::test
