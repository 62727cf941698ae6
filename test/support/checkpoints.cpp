#include "support/checkpoints.hpp"

#include <fmt/format.h>

#include <array>
#include <functional>

#include "nibblebench/core/random.hpp"
#include "support/devices.hpp"
#include "support/tensors.hpp"

namespace nibblebench::test {
namespace {

using Index = std::int64_t;

/// An i32 matrix in which nibble i of the word at (row, col) is nibble(row, col, i).
Tensor words(Index rows, Index cols, const std::function<int(Index, Index, Index)>& nibble) {
  Tensor matrix = host_tensor(DType::i32, rows, cols);
  for (Index row = 0; row < rows; ++row) {
    for (Index col = 0; col < cols; ++col) {
      std::uint32_t word = 0;
      for (Index i = 0; i < 8; ++i) word |= static_cast<std::uint32_t>(nibble(row, col, i)) << (4 * i);
      matrix.row<std::uint32_t>(row)[col] = word;
    }
  }
  return matrix;
}

Tensor group_index(const SampleLayer& layer) {
  Tensor index = host_tensor(DType::i32, 1, layer.k);
  for (Index k = 0; k < layer.k; ++k) index.row<std::int32_t>()[k] = static_cast<std::int32_t>(layer.group_of(k));
  return index;
}

Tensor scales_by_group(const SampleLayer& layer) {
  return tabulate(cpu(), layer.dtype, layer.groups(), layer.n, [&](Index j, Index n) { return layer.scale(n, j); });
}

void add_awq(SampleFile& file, const std::string& name, const SampleLayer& layer) {
  constexpr std::array<Index, 8> kOutput = {0, 2, 4, 6, 1, 3, 5, 7};
  file.tensors[name + ".qweight"] =
      words(layer.k, layer.n / 8, [&](Index k, Index c, Index i) { return layer.code(8 * c + kOutput[i], k); });
  file.tensors[name + ".qzeros"] =
      words(layer.groups(), layer.n / 8, [&](Index j, Index c, Index i) { return layer.zero(8 * c + kOutput[i], j); });
  file.tensors[name + ".scales"] = scales_by_group(layer);
}

void add_gptq(SampleFile& file, const std::string& name, const SampleLayer& layer, bool v1) {
  file.tensors[name + ".qweight"] =
      words(layer.k / 8, layer.n, [&](Index r, Index n, Index i) { return layer.code(n, 8 * r + i); });
  const Tensor zeros =
      words(layer.groups(), layer.n / 8, [&](Index j, Index c, Index i) { return layer.zero(8 * c + i, j); });
  for (Index i = 0; v1 && i < zeros.size(); ++i) zeros.row<std::uint32_t>()[i] -= 0x11111111;
  file.tensors[name + ".qzeros"] = zeros;
  file.tensors[name + ".scales"] = scales_by_group(layer);
  file.add_vector(name + ".g_idx", group_index(layer));
}

void add_compressed_tensors(SampleFile& file, const std::string& name, const SampleLayer& layer) {
  file.tensors[name + ".weight_packed"] = words(layer.n, ceil_div(layer.k, 8), [&](Index n, Index c, Index i) {
    return 8 * c + i < layer.k ? layer.code(n, 8 * c + i) : 0;
  });
  file.tensors[name + ".weight_scale"] =
      tabulate(cpu(), layer.dtype, layer.n, layer.groups(), [&](Index n, Index j) { return layer.scale(n, j); });
  const std::array shape = {layer.n, layer.k};
  file.add_vector(name + ".weight_shape", cpu().upload({shape.data(), DType::i64, 1, 2}));
  if (!layer.symmetric) {
    file.tensors[name + ".weight_zero_point"] = words(
        ceil_div(layer.n, 8), layer.groups(), [&](Index r, Index j, Index i) { return layer.zero(8 * r + i, j); });
  }
  if (layer.actorder) file.add_vector(name + ".weight_g_idx", group_index(layer));
}

}  // namespace

Index SampleLayer::groups() const { return group < 0 ? 1 : ceil_div(k, group); }

Index SampleLayer::group_of(Index input) const {
  constexpr Index kPrime = 1009;  // so that the multiples are a permutation of the inputs
  return group < 0 ? 0 : (actorder ? input * kPrime % k : input) / group;
}

int SampleLayer::code(Index output, Index input) const {
  return static_cast<int>(random_bits(3 * seed, output * k + input) % 16);
}

int SampleLayer::zero(Index output, Index group_index) const {
  return symmetric ? 8 : static_cast<int>(random_bits(3 * seed + 1, output * k + group_index) % 16);
}

float SampleLayer::scale(Index output, Index group_index) const {
  return static_cast<float>(64 + random_bits(3 * seed + 2, output * k + group_index) % 192) * 0x1p-14F;
}

float SampleLayer::weight(Index output, Index input) const {
  return static_cast<float>(code(output, input) - zero(output, group_of(input))) * scale(output, group_of(input));
}

float SampleLayer::bias_at(Index output) const { return static_cast<float>(code(output, 0)) - 7.5F; }

std::string quantization_json(Packing packing, const SampleLayer& layer) {
  if (packing == Packing::awq) {
    return fmt::format(R"({{"quant_method": "awq", "version": "GEMM", "bits": 4, "group_size": {}}})", layer.group);
  }
  if (packing != Packing::compressed_tensors) {
    return fmt::format(R"({{"quant_method": "gptq", "bits": 4, "group_size": {}, "sym": {}, "desc_act": {}{}}})",
                       layer.group, layer.symmetric, layer.actorder,
                       packing == Packing::gptq_v2 ? R"(, "checkpoint_format": "gptq_v2")" : "");
  }
  return fmt::format(
      R"({{"quant_method": "compressed-tensors", "format": "pack-quantized", "config_groups": {{"group_0": {{"weights":
         {{"num_bits": 4, "type": "int", "strategy": "{}", "group_size": {}, "symmetric": {}, "actorder": {}}}}}}}}})",
      layer.group < 0 ? "channel" : "group", layer.group, layer.symmetric, layer.actorder ? "\"group\"" : "null");
}

void SampleFile::add_vector(const std::string& name, const Tensor& row) {
  tensors[name] = row;
  shapes[name] = {row.size()};
}

void SampleFile::add_layer(const std::string& name, Packing packing, const SampleLayer& layer) {
  if (packing == Packing::awq) {
    add_awq(*this, name, layer);
  } else if (packing == Packing::compressed_tensors) {
    add_compressed_tensors(*this, name, layer);
  } else {
    add_gptq(*this, name, layer, packing == Packing::gptq_v1);
  }
  if (layer.bias) {
    add_vector(name + ".bias",
               tabulate(cpu(), layer.dtype, 1, layer.n, [&](Index, Index n) { return layer.bias_at(n); }));
  }
}

void SampleFile::save(const std::filesystem::path& path) const {
  std::filesystem::create_directories(path.parent_path());
  io::write_safetensors(path, tensors, {}, shapes);
}

}  // namespace nibblebench::test
