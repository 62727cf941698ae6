#pragma once

#include <cstdint>
#include <string_view>
#include <vector>

#include "nibblebench/core/int4_weights.hpp"
#include "nibblebench/io/config_section.hpp"

namespace nibblebench::io {

enum class WeightFormat : std::uint8_t { unquantized, awq, gptq, compressed_tensors };

/// The spelling in row names: "awq", "gptq" or "ct". Empty for unquantized.
std::string_view name_of(WeightFormat format);

struct Scheme {
  std::int64_t group = 128;  ///< Or kPerChannel.
  bool stores_zeros = true;
  bool needs_group_index = false;

  bool operator==(const Scheme&) const = default;
};

struct Quantization {
  WeightFormat format = WeightFormat::unquantized;
  std::vector<Scheme> schemes;  ///< Only compressed-tensors may have several.
  bool zeros_less_one = false;  ///< As GPTQ's first version stores them.
};

/// Reads a checkpoint's config.json and the quantizer's own file beside it.
/// Throws InputError, with its name, for a layout that we do not read.
Quantization read_quantization(const ConfigSection& config);

}  // namespace nibblebench::io
