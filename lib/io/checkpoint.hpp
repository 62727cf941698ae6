#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <map>
#include <string>

#include "nibblebench/core/quantized.hpp"
#include "nibblebench/io/config_section.hpp"
#include "nibblebench/io/model_description.hpp"
#include "nibblebench/io/shards.hpp"

namespace nibblebench::io {

/// On the host. Rows may be strided.
struct LayerWeights {
  quant::Quantized stored;  ///< Empty in an unquantized layer.
  Tensor dense;             ///< [N, K]; empty in a quantized layer.
  Tensor bias;              ///< [1, N], or empty.

  /// The same weights, of a scheme that is_w4a16.
  [[nodiscard]] Int4Weights int4() const;
};

/// The gate is empty where the activation has none.
struct ExpertWeights {
  LayerWeights gate;
  LayerWeights up;
  LayerWeights down;
};

using ExpertReader = std::function<ExpertWeights(std::int64_t expert)>;

/// A Hugging Face model folder. Every failure is an InputError that names the file, the tensor or key, and the cause.
class Checkpoint {
 public:
  /// Checks the shapes of all the text model's layers, but reads from the description's samples alone.
  explicit Checkpoint(const std::filesystem::path& folder, std::int64_t ranks = 1);

  [[nodiscard]] const ConfigSection& config() const { return config_; }
  [[nodiscard]] const Shards& shards() const { return shards_; }
  [[nodiscard]] const ModelDescription& description() const { return description_; }

  /// Each quantized layer that is not routed, and each block's quantized experts, as its own sample. It reads all their
  /// scales. Experts have an objection only if their weights cannot be read.
  [[nodiscard]] ModelDescription every_layer() const;

  /// The quantized layers that the description leaves out, such as heads, routers and towers, each with the tensor of
  /// its codes. They are not checked, as a model may have no use for them.
  [[nodiscard]] std::map<std::string, std::string> other_layers() const;

  /// One of those, whole, for `read`.
  [[nodiscard]] ModelLayer other_layer(const std::string& tensor) const;

  /// The sample of a layer that is not routed and whose scheme runs, with its floats rounded to `dtype`. A rank's part
  /// is the layer's first outputs or first inputs.
  [[nodiscard]] LayerWeights read(const ModelLayer& layer, DType dtype) const;

  /// Throws what `read` would. It reads the codes only where they can be wrong.
  void check(const ModelLayer& layer, DType dtype) const;

  /// The same for the experts of a layer's first block, each when it is asked for. The checkpoint must outlive the
  /// reader. A rank's part of the inner size must be whole groups and blocks.
  [[nodiscard]] ExpertReader read(const ExpertLayer& layer, DType dtype) const;
  void check(const ExpertLayer& layer, DType dtype) const;

 private:
  void read_samples(ModelDescription& description) const;
  void read_sample(ModelLayer& layer) const;
  void require_readable(const ExpertLayer& layer) const;
  [[nodiscard]] LayerWeights read_stack(const ExpertLayer& layer, const ExpertMatrix& matrix, DType dtype) const;
  [[nodiscard]] LayerWeights read_whole(const ModelLayer& layer, DType dtype, bool with_codes) const;

  ConfigSection config_;
  Shards shards_;
  ModelDescription description_;
  std::map<std::string, LayerShape> whole_shapes_;  ///< Of the stored layers, before ranks share them.
};

}  // namespace nibblebench::io
