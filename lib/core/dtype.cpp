#include "nibblebench/core/dtype.hpp"

#include <algorithm>
#include <array>
#include <cctype>
#include <string>
#include <utility>

namespace nibblebench {
namespace {

// A type's first spelling is its name.
constexpr auto kSpellings = std::to_array<std::pair<std::string_view, DType>>({{"f32", DType::f32},
                                                                               {"f16", DType::f16},
                                                                               {"bf16", DType::bf16},
                                                                               {"e4m3", DType::e4m3},
                                                                               {"i8", DType::i8},
                                                                               {"u8", DType::u8},
                                                                               {"i16", DType::i16},
                                                                               {"i32", DType::i32},
                                                                               {"i64", DType::i64},
                                                                               {"f64", DType::f64},
                                                                               {"float32", DType::f32},
                                                                               {"fp32", DType::f32},
                                                                               {"float", DType::f32},
                                                                               {"float16", DType::f16},
                                                                               {"fp16", DType::f16},
                                                                               {"half", DType::f16},
                                                                               {"bfloat16", DType::bf16}});

}  // namespace

std::string_view name_of(DType dtype) {
  return std::ranges::find(kSpellings, dtype, [](const auto& spelling) { return spelling.second; })->first;
}

std::optional<DType> parse_dtype(std::string_view text) {
  std::string lower(text);
  for (char& c : lower) c = static_cast<char>(std::tolower(static_cast<unsigned char>(c)));
  constexpr std::string_view kTorchPrefix = "torch.";
  if (lower.starts_with(kTorchPrefix)) lower.erase(0, kTorchPrefix.size());
  for (const auto& [spelling, dtype] : kSpellings) {
    if (spelling == lower) return dtype;
  }
  return std::nullopt;
}

}  // namespace nibblebench
