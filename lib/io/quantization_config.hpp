#pragma once

#include <cstdint>
#include <filesystem>
#include <span>
#include <string>
#include <vector>

#include "nibblebench/io/config_section.hpp"
#include "nibblebench/io/name_pattern.hpp"
#include "nibblebench/io/scheme.hpp"

namespace nibblebench::io {

/// The scheme that a quantizer's settings give each layer. By default all are unquantized.
class Quantization {
 public:
  Quantization() = default;
  explicit Quantization(std::filesystem::path file) : file_(std::move(file)) {}

  /// The first rule that matches a layer decides. Throws InputError past the limit of schemes.
  void add_rule(NamePattern pattern, const Scheme& scheme);
  void set_default(const Scheme& scheme) { default_ = place_of(scheme); }

  [[nodiscard]] const std::filesystem::path& file() const { return file_; }

  /// Each once. The first is the unquantized one.
  [[nodiscard]] const std::vector<Scheme>& schemes() const { return schemes_; }

  /// One of the `candidates`, if the layer's tensors give some. Throws InputError if the answer depends on a pattern
  /// that cannot be read.
  [[nodiscard]] const Scheme& scheme_of(const std::string& layer, std::span<const Scheme* const> candidates = {}) const;

  /// Throws InputError if matching this many layers would take too long.
  void require_quick_for(std::int64_t layers) const;

 private:
  struct Rule {
    NamePattern pattern;
    std::size_t scheme;
  };

  std::size_t place_of(const Scheme& scheme);

  std::filesystem::path file_;
  std::vector<Scheme> schemes_{1};
  std::vector<Rule> rules_;
  std::size_t default_ = 0;
  double cost_ = 0;
};

/// Reads a config.json and the quantizer's own file beside it. Throws InputError for settings that make no sense, but
/// not for a scheme that does not run.
Quantization read_quantization(const ConfigSection& config);

}  // namespace nibblebench::io
