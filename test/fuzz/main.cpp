// libFuzzer's entry points. It leaves flags with two dashes alone, so --target=NAME chooses the reader.
#include <fmt/format.h>

#include <cstdint>
#include <cstdlib>
#include <span>

#include "fuzz/targets.hpp"

namespace {

const nibblebench::fuzz::Target* chosen = nullptr;

}  // namespace

// NOLINTBEGIN(readability-identifier-naming): libFuzzer's names
extern "C" int LLVMFuzzerInitialize(const int* count, char*** arguments) {
  for (const std::string_view argument : std::span(*arguments, *count)) {
    for (const auto& target : nibblebench::fuzz::targets()) {
      if (argument == fmt::format("--target={}", target.name)) chosen = &target;
    }
  }
  if (chosen != nullptr) return 0;
  fmt::print(stderr, "name a reader with --target=NAME\n");
  std::_Exit(2);
}

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  accepts(*chosen, {reinterpret_cast<const char*>(data), size});
  return 0;
}
// NOLINTEND(readability-identifier-naming)
