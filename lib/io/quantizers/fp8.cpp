// FP8 as DeepSeek and Qwen store it, in blocks; without blocks, a scale for each tensor.
#include "nibblebench/io/quantizers/quantizers.hpp"

namespace nibblebench::io {

Quantization read_fp8(const ConfigSection& source) {
  Scheme scheme{.format = WeightFormat::fp8, .bits = 8, .floats = true, .group = kPerTensor};
  if (source.has("weight_block_size")) read_block(scheme, {source, "weight_block_size"});
  const std::string activations = source.word("activation_scheme").value_or("dynamic");
  scheme.inputs = {.bits = 8,
                   .floats = true,
                   .group = activations == "static" ? kPerTensor : scheme.group,
                   .is_static = activations == "static",
                   .power_of_two = source.word("scale_fmt") == "ue8m0"};
  if (activations != "static" && activations != "dynamic") {
    scheme.objection = source.objection("activation_scheme", R"(only "dynamic" and "static" run)");
  }
  if (source.word("fmt").value_or("e4m3").find("e4m3") == std::string::npos) {
    scheme = unknown_scheme({source, "fmt"}, "of FP8 types only e4m3 is read");
  }
  Quantization quantization(source.file());
  skip_listed_layers(quantization, {source}, NamePattern::Syntax::glob);
  quantization.set_default(scheme);
  return quantization;
}

}  // namespace nibblebench::io
