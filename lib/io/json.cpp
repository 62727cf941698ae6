#include "nibblebench/io/json.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <nlohmann/json.hpp>
#include <utility>

#include "nibblebench/core/text.hpp"
#include "nibblebench/io/files.hpp"
#include "nibblebench/io/limits.hpp"

namespace nibblebench::io {
namespace {

/// The position of the quote that closes the string which opens at `start`, or one past the text.
std::size_t end_of_string(std::string_view text, std::size_t start) {
  std::size_t at = start + 1;
  while (at < text.size() && text[at] != '"') at += text[at] == '\\' ? 2 : 1;
  return at;
}

/// The length of the word for a number that is not finite, if `text` starts with one.
std::size_t non_finite_length(std::string_view text) {
  for (const std::string_view word : {"NaN", "Infinity", "-Infinity"}) {
    if (text.starts_with(word)) return word.size();
  }
  return 0;
}

/// Checks the limits before anything is built, and returns the text with null for each number that is not finite.
std::string screened(std::string_view text, const std::filesystem::path& file, std::string_view part) {
  std::string result;
  std::size_t copied = 0;
  std::size_t last_quote = 0;
  std::int64_t values = 1;
  std::int64_t depth = 0;
  for (std::size_t at = 0; at < text.size(); ++at) {
    const char c = text[at];
    if (c == '"') {
      at = end_of_string(text, at);
      last_quote = at;
    } else if (at - last_quote > kMaxJsonGap) {
      reject(file, fmt::format("{} has more bytes between two strings than the limit of {}", part, kMaxJsonGap));
    } else if (c == ']' || c == '}') {
      --depth;
    } else if (c == '[' || c == '{' || c == ',') {
      depth += c == ',' ? 0 : 1;
      if (depth > kMaxJsonDepth) reject(file, fmt::format("{} nests deeper than the limit of {}", part, kMaxJsonDepth));
      if (++values > kMaxJsonValues) {
        reject(file, fmt::format("{} has more values than the limit of {}", part, kMaxJsonValues));
      }
    } else if (c == '\0') {
      // The parser would take it for the end of the text.
      reject(file, fmt::format("{} is not valid JSON: byte {} is zero", part, at));
    } else if (const std::size_t length = non_finite_length(text.substr(at)); length > 0) {
      result.append(text.substr(copied, at - copied)).append("null");
      copied = at + length;
      at = copied - 1;
    }
  }
  return result.append(text.substr(copied));
}

}  // namespace

Json parse_json_object(std::string_view text, const std::filesystem::path& file, std::string_view part) {
  Json json;
  try {
    json = Json::parse(screened(text, file, part));
  } catch (const Json::exception& error) {
    std::string_view cause = error.what();
    cause.remove_prefix(cause.find("] ") + 2);  // the library's own error number
    reject(file, fmt::format("{} is not valid JSON: {}", part, printable(cause, 300)));
  }
  if (!json.is_object()) reject(file, fmt::format("{} must be a JSON object, but is {}", part, shown(json)));
  return json;
}

Json read_json_object(const std::filesystem::path& file) {
  return parse_json_object(read_text(file, kMaxJsonBytes), file, "the file");
}

std::string shown(const Json& value) { return printable(value.dump(-1, ' ', true), 100); }

}  // namespace nibblebench::io
