// The kernels on either side of a product: LayerNorm and quantization of its input, and the sigmoid of its output.
#pragma once

#include <algorithm>
#include <cstdint>

#include "nibblebench/core/target.hpp"
#include "nibblebench/core/tensor.hpp"
#include "nibblebench/linear/format.hpp"

namespace nibblebench::linear::cuda {

/// What a thread handles at once. A pass pads its rows with zeros to whole pieces.
constexpr int kPieceInputs = 16;

/// How a product wants quantized activations.
enum class Encoding : std::uint8_t {
  bytes,    ///< int8 (for a fixed zero) or fp8.
  numbers,  ///< The codes' numbers less their zero, which bf16 holds exactly.
};

/// The partial maxima that a scale per tensor is found through.
constexpr std::int64_t peak_count(std::int64_t tokens) { return std::min<std::int64_t>(tokens, 1024); }

struct InputPass {
  ConstView x;
  Moments* moments = nullptr;  ///< [M], written. Null leaves out the norm.
  Format format;               ///< If unquantized, `to` receives values of x's type.
  Encoding encoding = Encoding::bytes;
  View to;                  ///< Aligned to 16, with a stride of whole pieces.
  float* scales = nullptr;  ///< [M], written when quantizing.
  float* peaks = nullptr;   ///< [peak_count(M)], scratch for a scale per tensor.
};

/// One kernel, or two for a scale per tensor. `can_overlap` lets the second start early.
void launch_input_pass(const InputPass& pass, bool can_overlap, Stream stream);

/// Copies `from` to `to`, or its sigmoid. They may be the same.
void launch_output_pass(ConstView from, View to, bool sigmoid, Stream stream);

}  // namespace nibblebench::linear::cuda
