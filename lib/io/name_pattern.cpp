#include "nibblebench/io/name_pattern.hpp"

#include <fmt/format.h>
#include <fnmatch.h>

#include <algorithm>
#include <cstdlib>
#include <regex>
#include <utility>

#include "nibblebench/io/files.hpp"
#include "nibblebench/io/limits.hpp"

namespace nibblebench::io {
namespace {

#ifdef __GLIBCXX__
// Without backtracking, which some patterns would keep up for years.
constexpr auto kRegexFlags = std::regex::ECMAScript | std::regex_constants::__polynomial;
#else
constexpr auto kRegexFlags = std::regex::ECMAScript;
#endif

/// A count in braces multiplies the states of the automaton.
double regex_cost(const std::string& text) {
  double cost = 4 * (static_cast<double>(text.size()) + 25);
  for (std::size_t at = text.find_first_of("{,"); at != std::string::npos; at = text.find_first_of("{,", at + 1)) {
    cost *= static_cast<double>(std::max(std::strtol(&text[at + 1], nullptr, 10), 1L));
  }
  return cost;
}

/// ECMAScript would take Python's anchors for the letters A and Z.
std::string with_plain_anchors(std::string text) {
  for (std::size_t at = text.find('\\'); at < text.size(); at = text.find('\\', at + 1)) {
    if (text[at + 1] == 'A' || text[at + 1] == 'Z') {
      text.replace(at, 2, text[at + 1] == 'A' ? "^" : "$");
    } else {
      ++at;
    }
  }
  return text;
}

bool matches_plain_glob(std::string_view text, std::string_view name) {
  return name.ends_with(text) || (name.starts_with(text) && (text.ends_with('.') || name[text.size()] == '.'));
}

}  // namespace

NamePattern::NamePattern(std::string text, Syntax syntax, const ConfigSection& source, std::string_view key)
    : names_language_model_(text.find("language_model") != std::string::npos) {
  if (text.size() > kMaxPatternBytes) {
    source.reject_key(key, fmt::format("a pattern may have at most the limit of {} bytes", kMaxPatternBytes));
  }
  if (syntax == Syntax::regex) {
    cost_ = regex_cost(text);
    try {
      matches_ = [regex = std::regex(with_plain_anchors(text), kRegexFlags)](const std::string& name) {
        return std::regex_search(name, regex, std::regex_constants::match_continuous);
      };
    } catch (const std::regex_error&) {
      is_readable_ = false;
      matches_ = [source, key = std::string(key), text = std::move(text)](const std::string& name) -> bool {
        source.reject_key(
            key, fmt::format("the scheme of {} depends on {}, which is no regular expression in ECMAScript's syntax",
                             in_quotes(name), in_quotes(text)));
      };
    }
  } else if (syntax == Syntax::exact) {
    matches_ = [text = std::move(text)](const std::string& name) { return name == text; };
  } else if (text.find_first_of("*?[") != std::string::npos) {
    cost_ = 10;
    matches_ = [whole = "*" + text, outer = "*" + text + ".*"](const std::string& name) {
      return fnmatch(whole.c_str(), name.c_str(), 0) == 0 || fnmatch(outer.c_str(), name.c_str(), 0) == 0;
    };
  } else if (syntax == Syntax::substring) {
    matches_ = [text = std::move(text)](const std::string& name) { return name.find(text) != std::string::npos; };
  } else {
    matches_ = [text = std::move(text)](const std::string& name) { return matches_plain_glob(text, name); };
  }
}

bool NamePattern::matches(const std::string& name) const {
  constexpr std::string_view kModel = "model.";
  if (!names_language_model_ || !name.starts_with(kModel) || name.find("language_model") != std::string::npos) {
    return matches_(name);
  }
  // transformers has nested it both ways.
  return matches_("language_model." + name) || matches_("model.language_model." + name.substr(kModel.size()));
}

}  // namespace nibblebench::io
