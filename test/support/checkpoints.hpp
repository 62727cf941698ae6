// Writes checkpoints one nibble at a time, straight from the formats' definitions.
#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <string>

#include "nibblebench/io/safetensors.hpp"

namespace nibblebench::test {

enum class Packing : std::uint8_t { awq, gptq_v1, gptq_v2, compressed_tensors };

/// A quantized layer whose values follow from its seed.
struct SampleLayer {
  std::int64_t k = 256;
  std::int64_t n = 64;
  std::int64_t group = 128;  ///< Or -1.
  DType dtype = DType::f16;
  bool symmetric = false;
  bool actorder = false;
  bool bias = false;
  std::uint64_t seed = 1;

  [[nodiscard]] std::int64_t groups() const;
  [[nodiscard]] std::int64_t group_of(std::int64_t input) const;
  [[nodiscard]] int code(std::int64_t output, std::int64_t input) const;
  [[nodiscard]] int zero(std::int64_t output, std::int64_t group_index) const;
  [[nodiscard]] float scale(std::int64_t output, std::int64_t group_index) const;
  /// (code − zero) · scale, which f32 holds exactly.
  [[nodiscard]] float weight(std::int64_t output, std::int64_t input) const;
  [[nodiscard]] float bias_at(std::int64_t output) const;
};

/// The quantization_config, as JSON, of a checkpoint of such layers.
std::string quantization_json(Packing packing, const SampleLayer& layer);

/// What goes into one safetensors file.
struct SampleFile {
  NamedTensors tensors;
  std::map<std::string, io::Shape> shapes;

  void add_vector(const std::string& name, const Tensor& row);
  void add_layer(const std::string& name, Packing packing, const SampleLayer& layer);
  void save(const std::filesystem::path& path) const;
};

}  // namespace nibblebench::test
