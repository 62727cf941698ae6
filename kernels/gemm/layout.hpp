#pragma once

#include <cstdint>

#include "nibblebench/core/format.hpp"
#include "nibblebench/core/target.hpp"

namespace nibblebench::gemm {

using quant::Code;
using quant::Format;
using quant::Sparsity;

/// What x holds when it reaches a GPU's product. A CPU takes values, whatever the layout.
enum class Input : std::uint8_t {
  values,   ///< In the layer's type.
  numbers,  ///< Codes less their zero, which Layout::number_type holds exactly.
  int8,
  e4m3,
  e5m2,
};

/// The inputs and channels that share a scale in block FP8.
constexpr int kScaleBlock = 128;

/// Describes packed weights. One layout serves every token count.
struct Layout {
  DeviceKind device = DeviceKind::cpu;
  DType dtype = DType::bf16;
  std::int64_t k = 0;
  std::int64_t n = 0;
  Format format;  ///< Its group is that of the packed inputs.
  Sparsity sparsity = Sparsity::none;
  Input input = Input::values;

  bool reordered = false;     ///< Activation order: inputs are sorted by group, and x is gathered at each call.
  std::int64_t packed_k = k;  ///< More than k when sorted groups of uneven sizes were padded.

  /// If not negative, the scales suit the format's quicker decoder, for which the weights are 2^prescale times too
  /// small. `pack` sets it; the packed size does not depend on it.
  int prescale = -1;

  std::int64_t kept_tiles = 0;  ///< With block sparsity.
  bool routed = false;          ///< For the grouped kernels.
  std::int64_t experts = 1;     ///< Matrices of this shape, stacked.
  bool gated = false;           ///< Even channels are one matrix's rows, and odd ones another's.

  bool weight_only = false;  ///< For one call: x holds values, though the weights were packed for int8.
  bool f32_headers = false;  ///< On a CPU, format 1 of 4-bit weights: see cpu/panels.hpp.

  [[nodiscard]] constexpr bool takes_bytes() const { return input >= Input::int8 && !weight_only; }
  [[nodiscard]] constexpr DType number_type() const { return prescale >= 0 ? DType::f16 : DType::bf16; }
  [[nodiscard]] constexpr bool is_dense(Code code) const { return sparsity == Sparsity::none && format.code == code; }
  [[nodiscard]] constexpr std::int64_t groups() const { return format.groups(packed_k); }
  [[nodiscard]] constexpr bool symmetric() const { return format.zero == quant::Zero::fixed; }
};

}  // namespace nibblebench::gemm
