// A quantized checkpoint's layers, one at a time and as they are stored.
#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/vector.h>

#include "nibblebench/benchmarks/families/int4_recipes.hpp"
#include "nibblebench/benchmarks/families/stored.hpp"
#include "nibblebench/core/errors.hpp"
#include "nibblebench/io/checkpoint.hpp"
#include "nibblebench/io/layer_names.hpp"
#include "weights.hpp"

namespace nibblebench::python {
namespace {

using io::ExpertMatrix;

nb::tuple as_stored(const io::ModelLayer& layer, const io::LayerWeights& weights, DType dtype) {
  if (!layer.scheme.quantized()) return to_python({{}, {.dtype = dtype, .codes = weights.dense}, weights.bias}, -1);
  if (!layer.scheme.is_w4a16()) {
    return to_python({benchmarks::recipe_of(layer.scheme, &layer), weights.stored, weights.bias}, -1);
  }
  const quant::Quantized matrix = quant::as_quantized(weights.int4());
  linear::Recipe recipe = benchmarks::int4_recipe(layer.scheme.group, layer.scheme.zero_point);
  recipe.weights = matrix.format;
  return to_python({recipe, matrix, weights.bias}, -1);
}

class Reader {
 public:
  explicit Reader(const std::filesystem::path& folder) : checkpoint_(folder), every_(checkpoint_.every_layer()) {}

  [[nodiscard]] std::vector<std::string> layers() const {
    std::vector<std::string> names;
    for (const io::ModelLayer& layer : every_.layers) names.push_back(layer.sample);
    return names;
  }

  /// Each by the name of one of its matrices.
  [[nodiscard]] std::vector<std::string> expert_layers() const {
    std::vector<std::string> names;
    for (const io::ExpertLayer& layer : every_.experts) {
      if (!layer.objection.empty()) throw InputError(layer.name + ": " + layer.objection);
      names.push_back(layer.matrices.front().layer.sample);
    }
    return names;
  }

  /// Whether these experts' gates and ups are read as the halves of one matrix.
  [[nodiscard]] bool is_halved(std::size_t index) const {
    const io::ExpertLayer& layer = every_.experts.at(index);
    return !layer.interleaved() &&
           std::ranges::count(layer.matrices, ExpertMatrix::Role::gate_up, &ExpertMatrix::role) > 0;
  }

  [[nodiscard]] std::map<std::string, std::string> other_layers() const { return checkpoint_.other_layers(); }

  [[nodiscard]] nb::tuple read_layer(std::size_t index, std::uint8_t type) const {
    return read(every_.layers.at(index), static_cast<DType>(type));
  }

  [[nodiscard]] nb::tuple read_other(const std::string& tensor, std::uint8_t type) const {
    return read(checkpoint_.other_layer(tensor), static_cast<DType>(type));
  }

  /// Each expert's matrices by their role.
  [[nodiscard]] nb::list read_experts(std::size_t index, std::uint8_t type) const {
    const auto dtype = static_cast<DType>(type);
    const io::ExpertLayer& layer = every_.experts.at(index);
    const io::ExpertReader reader = checkpoint_.read(layer, dtype);
    nb::list experts;
    for (std::int64_t expert = 0; expert < layer.routing.experts; ++expert) {
      const io::ExpertWeights weights = reader(expert);
      nb::dict matrices;
      for (const ExpertMatrix& matrix : layer.matrices) {
        using enum ExpertMatrix::Role;
        if (matrix.expert.value_or(expert) != expert) continue;
        const ExpertMatrix::Role role = matrix.role;
        if (role == gate || role == gate_up) matrices["gate_proj"] = as_stored(matrix.layer, weights.gate, dtype);
        if (role == up || role == gate_up) matrices["up_proj"] = as_stored(matrix.layer, weights.up, dtype);
        if (role == down) matrices["down_proj"] = as_stored(matrix.layer, weights.down, dtype);
      }
      experts.append(matrices);
    }
    return experts;
  }

 private:
  [[nodiscard]] nb::tuple read(const io::ModelLayer& layer, DType dtype) const {
    return as_stored(layer, checkpoint_.read(layer, dtype), dtype);
  }

  io::Checkpoint checkpoint_;
  io::ModelDescription every_;
};

/// Each tensor's file.
std::map<std::string, std::filesystem::path> tensor_files(const std::filesystem::path& folder) {
  const io::Shards shards(folder);
  std::map<std::string, std::filesystem::path> files;
  for (const auto& [name, file] : shards.tensors()) files.emplace(name, file->path());
  return files;
}

}  // namespace

void bind_checkpoints(nb::module_& module) {
  nb::class_<Reader>(module, "Checkpoint")
      .def(nb::init<const std::filesystem::path&>())
      .def("layers", &Reader::layers)
      .def("expert_layers", &Reader::expert_layers)
      .def("is_halved", &Reader::is_halved)
      .def("other_layers", &Reader::other_layers)
      .def("read_layer", &Reader::read_layer)
      .def("read_other", &Reader::read_other)
      .def("read_experts", &Reader::read_experts);
  module.def("tensor_files", &tensor_files);
  module.def("is_text_layer", [](const std::string& name) { return io::reason_in_name(name) == nullptr; });
  module.def("is_router", [](const std::string& name) {
    const char* reason = io::reason_in_name(name);
    return reason != nullptr && std::string_view(reason) == io::kRouter;
  });
}

}  // namespace nibblebench::python
