#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

#include "nibblebench/core/portability.hpp"

namespace nibblebench {

enum class DType : std::uint8_t { f32, f16, bf16, e4m3, i8, u8, i16, i32, i64, f64 };

NIBBLEBENCH_HOST_DEVICE constexpr std::int64_t size_of(DType dtype) {
  switch (dtype) {
    case DType::i64:
    case DType::f64:
      return 8;
    case DType::f32:
    case DType::i32:
      return 4;
    case DType::f16:
    case DType::bf16:
    case DType::i16:
      return 2;
    default:
      return 1;
  }
}

/// Whether kernels take activations of this type: f32, f16 or bf16.
constexpr bool is_activation_type(DType dtype) {
  return dtype == DType::f32 || dtype == DType::f16 || dtype == DType::bf16;
}

/// The largest relative error of rounding a normal number to an activation type.
NIBBLEBENCH_HOST_DEVICE constexpr double unit_roundoff(DType dtype) {
  if (dtype == DType::bf16) return 0x1p-8;
  return dtype == DType::f16 ? 0x1p-11 : 0x1p-24;
}

/// The spelling in row names and flags.
std::string_view name_of(DType dtype);

/// Reads our names and PyTorch's ("torch.bfloat16", "half", "fp32"), in any case.
std::optional<DType> parse_dtype(std::string_view text);

}  // namespace nibblebench
