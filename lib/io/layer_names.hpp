// What a layer of a checkpoint is, by the names that transformers' models give their modules.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "nibblebench/io/config_section.hpp"
#include "nibblebench/io/layers.hpp"

namespace nibblebench::io {

/// The projection onto the vocabulary.
bool is_output_head(std::string_view layer);

/// Whether a module with a matrix of weights is one that quantizers take: not an embedding or a router, and in the
/// language model.
bool is_usually_quantized(std::string_view layer, const ConfigSection& config);

/// GPT-2's Conv1D keeps its weights as [K, N].
bool is_stored_transposed(std::string_view layer, const ConfigSection& config);

/// How tensor-parallel ranks share the layer. Throws InputError if its name does not say.
LinearLayer split_by_name(const std::string& layer, std::int64_t k, std::int64_t n, const ConfigSection& config);

}  // namespace nibblebench::io
