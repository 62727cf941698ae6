#pragma once

#include <cstdint>
#include <filesystem>
#include <string>
#include <vector>

#include "nibblebench/core/int4_weights.hpp"
#include "nibblebench/io/config_section.hpp"
#include "nibblebench/io/model_config.hpp"
#include "nibblebench/io/quantization_config.hpp"
#include "nibblebench/io/shards.hpp"

namespace nibblebench::io {

/// The first of a checkpoint's layers with one shape, group size and use of a bias.
struct StoredLayer {
  std::string name;
  LayerShape shape;          ///< What one rank holds of it, and how many such layers there are.
  DType dtype = DType::f16;  ///< Of its scales or unquantized weights; f16 where those are f32.
  bool bias = false;
  std::int64_t group = kPerChannel;  ///< This and the rest only when it is quantized.
  ZeroPoint zero_point = ZeroPoint::integer;
  bool actorder = false;
};

/// On the host. Rows may be strided.
struct LayerWeights {
  Int4Weights quantized;  ///< Empty in an unquantized checkpoint.
  Tensor dense;           ///< [N, K]; empty in a quantized checkpoint.
  Tensor bias;            ///< [1, N], or empty.
};

/// A Hugging Face model folder. Every failure is an InputError that names the file, the tensor or key, and the cause.
class Checkpoint {
 public:
  /// Checks the shapes of all layers, but reads from those in `layers()` alone.
  explicit Checkpoint(const std::filesystem::path& folder, std::int64_t ranks = 1);

  [[nodiscard]] const ConfigSection& config() const { return config_; }
  [[nodiscard]] WeightFormat format() const { return quantization_.format; }
  [[nodiscard]] const std::vector<StoredLayer>& layers() const { return layers_; }
  [[nodiscard]] const Notes& notes() const { return notes_; }

  /// With its floats rounded to `dtype`. A rank's part is the layer's first outputs or first inputs.
  [[nodiscard]] LayerWeights read(const StoredLayer& layer, DType dtype) const;

  /// Throws what `read` would, without reading the codes.
  void check(const StoredLayer& layer, DType dtype) const;

 private:
  [[nodiscard]] std::vector<std::string> layer_names();
  [[nodiscard]] StoredLayer inspect(const std::string& name, std::int64_t ranks) const;
  [[nodiscard]] LayerWeights read_floats(const StoredLayer& layer, DType dtype) const;

  ConfigSection config_;
  Quantization quantization_;
  Shards shards_;
  std::vector<StoredLayer> layers_;
  Notes notes_;
};

}  // namespace nibblebench::io
