#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <string_view>

#include "nibblebench/io/config_section.hpp"

namespace nibblebench::io {

/// How a quantizer's config picks layers by their names.
class NamePattern {
 public:
  enum class Syntax : std::uint8_t {
    exact,
    substring,
    glob,   ///< It may also match a module that holds the layer, or the end of the layer's name.
    regex,  ///< From the start of the name, as Python's re.match.
  };

  /// Throws InputError, which names the setting `key` of `source` that holds the text.
  NamePattern(std::string text, Syntax syntax, const ConfigSection& source, std::string_view key);

  /// Not a regular expression that only Python reads, such as one with a lookbehind. `matches` then throws InputError.
  [[nodiscard]] bool is_readable() const { return is_readable_; }

  /// A pattern that speaks of a multimodal model's `language_model` matches the text model's plain names too.
  [[nodiscard]] bool matches(const std::string& name) const;

  /// Of one match, relative to comparing two names.
  [[nodiscard]] double cost() const { return cost_; }

 private:
  std::function<bool(const std::string&)> matches_;
  bool names_language_model_;
  bool is_readable_ = true;
  double cost_ = 1;
};

}  // namespace nibblebench::io
