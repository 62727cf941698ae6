// Each reader of users' input, as a function of arbitrary bytes. libFuzzer calls them, and the tests replay the seeds.
#pragma once

#include <span>
#include <string_view>

namespace nibblebench::fuzz {

struct Target {
  std::string_view name;  ///< Also that of its folder of seeds.
  /// Throws InputError if the reader refuses the input, and std::logic_error if what it read breaks a promise.
  void (*read)(std::string_view input);
};

std::span<const Target> targets();

/// Whether the reader took the input. Throws std::logic_error if it misread it, or refused it with an unfit message.
bool accepts(const Target& target, std::string_view input);

}  // namespace nibblebench::fuzz
