// The configs that the tuner chose, kept between runs.
#pragma once

#include <filesystem>
#include <map>
#include <optional>
#include <string>

#include "nibblebench/core/params.hpp"
#include "nibblebench/core/target.hpp"

namespace nibblebench::tuning {

/// What a choice is for.
struct Key {
  std::string family;
  std::string variant;
  Params problem;  ///< The family's params(problem).

  /// Such as "w4a16/auto/m:1/k:4096/n:4096/dtype:f16/group:128".
  [[nodiscard]] std::string text() const;
};

/// nibblebench/tuning.json in $XDG_CACHE_HOME or ~/.cache; nothing when the user has neither.
std::optional<std::filesystem::path> default_file();

/// One device's choices for this version of the library. A file holds those of any number of devices and versions.
class Store {
 public:
  /// Reads the file, which need not exist. One that is stale or cannot be read gives no choices and a warning.
  /// Without a file, choices last as long as the store.
  Store(const DeviceInfo& info, std::optional<std::filesystem::path> file);

  /// Why the file was ignored, naming it; empty if it was not.
  [[nodiscard]] const std::string& warning() const { return warning_; }

  /// Whether the file could not be read. `save` never replaces such a file.
  [[nodiscard]] bool unreadable() const { return unreadable_; }

  [[nodiscard]] bool empty() const { return configs_.empty(); }

  /// Nothing when the problem was not tuned. Pass `value_or("")` to a kernel: with no config it follows its own rule.
  [[nodiscard]] std::optional<std::string> find(const Key& key) const;

  void set(const Key& key, const std::string& config);

  /// Adds what was set since the last save to the file as it is now, so that what other processes saved stays.
  /// The file changes in one step or not at all. Throws InputError if it cannot be read or written.
  void save();

 private:
  std::string device_;
  std::optional<std::filesystem::path> file_;
  std::map<std::string, std::string> configs_;
  std::map<std::string, std::string> unsaved_;
  std::string warning_;
  bool unreadable_ = false;
};

}  // namespace nibblebench::tuning
