// How AWQ, GPTQ and compressed-tensors store one layer. Every failure is an InputError that names the tensor.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "nibblebench/core/int4_weights.hpp"
#include "nibblebench/io/quantization_config.hpp"
#include "nibblebench/io/shards.hpp"

namespace nibblebench::io {

/// The ending of the name of the tensor that holds a layer's codes, or its unquantized weights.
std::string_view weights_suffix(WeightFormat format);

class PackedLayer {
 public:
  /// Checks that the types and shapes of the layer's tensors fit together. `shards` must outlive it.
  PackedLayer(const Shards& shards, const Quantization& quantization, std::string name);

  [[nodiscard]] std::int64_t k() const { return k_; }
  [[nodiscard]] std::int64_t n() const { return n_; }
  [[nodiscard]] std::int64_t group() const { return scheme_.group; }
  [[nodiscard]] DType scale_type() const;

  /// Everything but the codes, with its values checked.
  [[nodiscard]] Int4Weights read_groups(DType dtype) const;
  [[nodiscard]] Tensor read_codes() const;

 private:
  void inspect_awq();
  void inspect_gptq();
  void inspect_compressed_tensors(const Quantization& quantization);
  void require_shape(std::string_view suffix, const Shape& shape) const;
  void require_words(std::string_view suffix, const Shape& shape) const;

  [[nodiscard]] bool is_compressed_tensors() const { return format_ == WeightFormat::compressed_tensors; }
  [[nodiscard]] std::int64_t groups() const { return group_count(k_, scheme_.group); }
  [[nodiscard]] std::string name_of(std::string_view suffix) const { return name_ + std::string(suffix); }
  [[nodiscard]] const SafetensorsFile& file_of(std::string_view suffix) const;
  [[nodiscard]] Tensor read(std::string_view suffix) const;
  [[nodiscard]] Tensor read_zeros(DType dtype) const;
  [[nodiscard]] Tensor read_group_index() const;

  const Shards* shards_;
  std::string name_;
  WeightFormat format_;
  bool zeros_less_one_;
  Scheme scheme_;
  std::int64_t k_ = 0;
  std::int64_t n_ = 0;
};

/// K or N of a matrix that holds a layer's weights: the extent of `axis` times the weights in an element.
std::int64_t layer_extent(const SafetensorsFile& file, std::string_view tensor, int axis, std::int64_t per_element = 1);

}  // namespace nibblebench::io
