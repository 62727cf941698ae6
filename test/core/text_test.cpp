#include "nibblebench/core/text.hpp"

#include <catch2/catch_test_macros.hpp>

namespace nibblebench {

using namespace std::string_view_literals;

TEST_CASE("Text reads the same in every encoding that an editor or a shell saves", "[core]") {
  for (const std::string_view bytes : {"{}\xc3\xa9\xf0\x9f\x98\x80"sv, "\xef\xbb\xbf{}\xc3\xa9\xf0\x9f\x98\x80"sv,
                                       "\xff\xfe{\0}\0\xe9\0\x3d\xd8\0\xde"sv, "\xfe\xff\0{\0}\0\xe9\xd8\x3d\xde\0"sv,
                                       "{\0}\0\xe9\0\x3d\xd8\0\xde"sv, "\0{\0}\0\xe9\xd8\x3d\xde\0"sv}) {
    CHECK(as_utf8(bytes) == "{}\xc3\xa9\xf0\x9f\x98\x80");
  }
  CHECK(as_utf8("") == "");
  CHECK(as_utf8("\xff\xfe") == "");
  for (const std::string_view broken : {"\xff\xfe{"sv, "\xff\xfe{\0\x3d\xd8"sv, "\xff\xfe\0\xde{\0"sv}) {
    CHECK_FALSE(as_utf8(broken));
  }
}

TEST_CASE("Text for a message is short, and holds nothing that a terminal obeys", "[core]") {
  CHECK(printable("a \"b\" \\ caf\xc3\xa9") == "a \"b\" \\ caf\xc3\xa9");
  CHECK(printable("\x1b[2J\n\x7f\xc2\x9b\xe9") == R"(\x1b[2J\n\x7f\x9b\xe9)");
  CHECK(printable("caf\xc3\xa9", 4) == R"(caf\xc3...)");
}

}  // namespace nibblebench
