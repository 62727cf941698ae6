#include "support/test_data.hpp"

#include <catch2/catch_test_macros.hpp>
#include <cstdlib>

namespace nibblebench::test {

std::filesystem::path test_data(std::string_view relative) {
  const char* variable = std::getenv("NIBBLEBENCH_TEST_DATA");  // NOLINT(concurrency-mt-unsafe): nothing sets it
  const bool named = variable != nullptr && *variable != '\0';
  std::filesystem::path path = std::filesystem::path(named ? variable : NIBBLEBENCH_DEFAULT_TEST_DATA) / relative;
  if (!std::filesystem::exists(path)) {
    if (named) FAIL("NIBBLEBENCH_TEST_DATA is set, but there is no " << path);
    SKIP("no reference data at " << path << "; set NIBBLEBENCH_TEST_DATA to its folder");
  }
  return path;
}

std::filesystem::path checkout_data(std::string_view relative) {
  const std::filesystem::path folder = NIBBLEBENCH_TEST_FOLDER;
  if (!std::filesystem::exists(folder)) SKIP("the checkout is not at " << folder.parent_path());
  return folder / relative;
}

}  // namespace nibblebench::test
