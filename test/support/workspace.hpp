#pragma once

#include <set>
#include <string>
#include <vector>

#include "nibblebench/device/device.hpp"
#include "nibblebench/io/safetensors.hpp"
#include "support/process.hpp"

namespace nibblebench::test {

/// A row that ran, with the file that --save-outputs wrote for it.
struct SavedRow {
  std::string name;
  double layer_count = 0;
  io::SafetensorsFile file;
};

/// A folder in which the benchmark program runs on a user's files.
class Workspace {
 public:
  [[nodiscard]] const TempFolder& folder() const { return folder_; }

  /// The names of the CPU's rows, up to their cache mode.
  [[nodiscard]] Strings list(Strings flags) const;
  [[nodiscard]] std::set<std::string> families(const Strings& flags) const;

  /// The message of a run that must end with status 2 before any row.
  [[nodiscard]] std::string refusal(Strings flags) const;

  [[nodiscard]] std::vector<SavedRow> run(const Device& device, Strings flags) const;

 private:
  [[nodiscard]] Finished succeed(const Strings& flags) const;

  TempFolder folder_;
};

}  // namespace nibblebench::test
