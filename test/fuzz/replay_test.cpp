#include <catch2/catch_test_macros.hpp>
#include <filesystem>
#include <string>

#include "fuzz/targets.hpp"
#include "nibblebench/io/files.hpp"
#include "support/test_data.hpp"

namespace nibblebench::test {

TEST_CASE("The fuzzers' seeds and past findings are read or refused, as their folders say", "[io][fuzz]") {
  for (const fuzz::Target& target : fuzz::targets()) {
    for (const std::string verdict : {"accepted", "refused"}) {
      for (const auto& seed :
           std::filesystem::directory_iterator(checkout_data("fuzz/seeds") / target.name / verdict)) {
        INFO(seed.path());
        CHECK(fuzz::accepts(target, io::MappedFile(seed.path()).bytes()) == (verdict == "accepted"));
      }
    }
  }
}

}  // namespace nibblebench::test
