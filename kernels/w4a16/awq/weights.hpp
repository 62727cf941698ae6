// The AWQ V2 layout, as llm-awq and optimum-quanto store it. A weight is q·scale + scaled_zero.
#pragma once

#include <cstdint>

#include "nibblebench/core/int4_weights.hpp"
#include "nibblebench/device/device.hpp"

namespace nibblebench::w4a16::awq {

/// A layer's tensors, on the device. N is a multiple of 4, and K of 64.
struct Weights {
  Tensor qweight;       ///< i16 [N / 4, K]
  Tensor scales;        ///< f16 or bf16 [groups, N], perhaps followed by rows of padding.
  Tensor scaled_zeros;  ///< As `scales`.
  std::int64_t group = 128;
};

enum class Padding : std::uint8_t {
  none,
  llm_awq,  ///< Rows of zeros up to a multiple of 8 groups; of 16 for groups of 64, and of 32 for groups of 32.
};

/// An integer zero z becomes −z·scale, rounded. Throws InputError for activation order or a shape that does not fit.
Weights pack(Device& device, const Int4View& weights, Padding padding = Padding::none);

/// Takes either padding. Throws InputError unless the tensors fit together.
Int4Weights unpack(Device& device, const Weights& weights);

}  // namespace nibblebench::w4a16::awq
