#pragma once

#include <filesystem>
#include <string_view>

namespace nibblebench::test {

/// A path in the reference data: $NIBBLEBENCH_TEST_DATA, or by default ../shared beside the checkout.
/// Skips the test when the default is absent, and fails it when a named folder is.
std::filesystem::path test_data(std::string_view relative);

/// A path in the checkout's test folder. Skips the test where there is no checkout, as beside a bundle.
std::filesystem::path checkout_data(std::string_view relative);

}  // namespace nibblebench::test
