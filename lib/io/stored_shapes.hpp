// A stored layer's scheme and shape, from the headers of its tensors. Internal to this library.
#pragma once

#include <map>
#include <string>
#include <utility>
#include <vector>

#include "nibblebench/io/model_description.hpp"
#include "nibblebench/io/quantization_config.hpp"
#include "nibblebench/io/text_layers.hpp"

namespace nibblebench::io {

bool is_quantized(const Shards& shards, const FoundLayer& found);

class StoredShapes {
 public:
  /// The arguments must outlive it. Throws InputError for a quantizer whose tensors cannot be read.
  StoredShapes(const Shards& shards, const Quantization& quantization, const TextConfig& config);

  /// The whole layer, with no routing. Throws InputError, naming the tensor, if its tensors do not fit together.
  ModelLayer inspect(const FoundLayer& found);

 private:
  [[nodiscard]] const Scheme& scheme_of(const FoundLayer& found);
  [[nodiscard]] bool fits(const FoundLayer& found, const Scheme& scheme) const;
  [[nodiscard]] LayerShape shape_of(const FoundLayer& found, const Scheme& scheme) const;
  [[nodiscard]] bool is_transposed(const FoundLayer& found, LayerShape stored) const;

  const Shards* shards_;
  const Quantization* quantization_;
  const TextConfig* config_;
  /// What the config chose for each name that was looked up, among these candidates.
  std::map<std::pair<std::string, std::vector<const Scheme*>>, const Scheme*> named_;
};

}  // namespace nibblebench::io
