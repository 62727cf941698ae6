#include "nibblebench/core/params.hpp"

#include <algorithm>

namespace nibblebench {

Params& Params::add(std::string key, std::string_view value) {
  pairs_.emplace_back(std::move(key), value);
  return *this;
}

Params& Params::add(std::string key, std::int64_t value) { return add(std::move(key), std::to_string(value)); }

Params& Params::add(std::string key, DType value) { return add(std::move(key), name_of(value)); }

Params& Params::append(const Params& more) {
  pairs_.insert(pairs_.end(), more.pairs_.begin(), more.pairs_.end());
  return *this;
}

std::string_view Params::find(std::string_view key) const {
  const auto pair = std::ranges::find(pairs_, key, &Pair::first);
  return pair == pairs_.end() ? std::string_view() : pair->second;
}

std::string Params::text() const {
  std::string joined;
  for (const auto& [key, value] : pairs_) {
    if (!joined.empty()) joined += '/';
    joined.append(key).append(":").append(value);
  }
  return joined;
}

}  // namespace nibblebench
