// The pass before a product on a GPU: a norm of its input, quantization, or both.
#pragma once

#include <algorithm>
#include <cstdint>

#include "nibblebench/core/target.hpp"
#include "nibblebench/core/tensor.hpp"
#include "nibblebench/quantize/scaling.hpp"

namespace nibblebench::quant::cuda {

/// A pass pads its rows with zeros to a multiple of this many inputs.
constexpr int kPassMultiple = 16;

/// The partial maxima that a scale per tensor is found through.
constexpr std::int64_t peak_count(std::int64_t tokens) { return std::min<std::int64_t>(tokens, 1024); }

struct InputPass {
  ConstView x;
  Moments* moments = nullptr;  ///< [M], written. Null leaves out the norm.
  Format format;               ///< If unquantized, `to` receives values of x's type.

  /// Aligned to 16, with padded rows. Codes are int8 (for a fixed zero) or fp8; or in a 16-bit type, for a scale per
  /// token or tensor, their numbers less their zero.
  View to;
  float* scales = nullptr;  ///< Written when quantizing: [M], or for groups of 128 [groups, group_stride].
  float* peaks = nullptr;   ///< [peak_count(M)], scratch for a scale per tensor.
  std::int64_t group_stride = 0;

  /// For groups of 128 without a norm: only this many rows are read and written. The kernel before must not write it.
  const int* row_count = nullptr;

  Norm norm;
};

/// One kernel, or two for a scale per tensor.
void launch_input_pass(const InputPass& pass, Stream stream);

}  // namespace nibblebench::quant::cuda
