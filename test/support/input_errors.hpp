#pragma once

#include <catch2/catch_test_macros.hpp>
#include <catch2/matchers/catch_matchers_exception.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>

#include "nibblebench/core/errors.hpp"

/// The expression throws an InputError whose message contains the text.
#define CHECK_REJECTED(expression, text)                    \
  CHECK_THROWS_MATCHES(expression, nibblebench::InputError, \
                       Catch::Matchers::MessageMatches(Catch::Matchers::ContainsSubstring(text)))
