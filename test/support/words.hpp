#pragma once

#include <sstream>
#include <string>

namespace nibblebench::test {

/// The text with a single space after each word, so that a test does not depend on the widths of a table's columns.
inline std::string words_of(const std::string& text) {
  std::istringstream stream(text);
  std::string words;
  for (std::string word; stream >> word;) words += word + " ";
  return words;
}

}  // namespace nibblebench::test
