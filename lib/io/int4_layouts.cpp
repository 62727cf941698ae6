#include "nibblebench/io/int4_layouts.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <span>
#include <utility>

#include "nibblebench/io/limits.hpp"
#include "nibblebench/io/matrices.hpp"

namespace nibblebench::io {
namespace {

constexpr std::int64_t kPerWord = 8;

/// The nibble of an AWQ word that holds each of its eight outputs.
constexpr std::array<int, kPerWord> kAwqNibble = {0, 4, 1, 5, 2, 6, 3, 7};

struct Suffixes {
  std::string_view codes;
  std::string_view scales;
  std::string_view zeros;
  std::string_view group_index;
};

constexpr Suffixes suffixes_of(WeightFormat format) {
  if (format == WeightFormat::compressed_tensors) {
    return {".weight_packed", ".weight_scale", ".weight_zero_point", ".weight_g_idx"};
  }
  return {".qweight", ".scales", ".qzeros", ".g_idx"};
}

constexpr std::uint32_t nibble(std::uint32_t word, std::int64_t index) { return (word >> (4 * index)) & 15; }

/// From AWQ's words of eight outputs, [K, N/8], to GPTQ's words of eight inputs, [K/8, N].
Tensor words_along_inputs(ConstView awq) {
  Tensor words = host_tensor(DType::i32, ceil_div(awq.rows, kPerWord), awq.cols * kPerWord);
#pragma omp parallel for
  for (std::int64_t row = 0; row < words.rows; ++row) {
    auto* target = words.row<std::uint32_t>(row);
    std::fill_n(target, words.cols, 0);
    for (std::int64_t input = 0; input < std::min(kPerWord, awq.rows - row * kPerWord); ++input) {
      const auto* source = awq.row<std::uint32_t>(row * kPerWord + input);
      for (std::int64_t col = 0; col < awq.cols; ++col) {
        const std::uint32_t word = source[col];
        for (std::int64_t i = 0; i < kPerWord; ++i) {
          target[col * kPerWord + i] |= nibble(word, kAwqNibble[i]) << (4 * input);
        }
      }
    }
  }
  return words;
}

}  // namespace

std::string_view weights_suffix(WeightFormat format) {
  return format == WeightFormat::unquantized ? ".weight" : suffixes_of(format).codes;
}

std::int64_t layer_extent(const SafetensorsFile& file, std::string_view tensor, int axis, std::int64_t per_element) {
  const Shape& shape = file.shape(tensor);
  if (shape.size() != 2 || shape[axis] == 0) file.reject_tensor(tensor, "must be a matrix that is not empty");
  if (shape[axis] > kMaxDimension / per_element) {
    file.reject_tensor(tensor, fmt::format("has more inputs or outputs than the limit of {}", kMaxDimension));
  }
  return shape[axis] * per_element;
}

PackedLayer::PackedLayer(const Shards& shards, const Quantization& quantization, std::string name)
    : shards_(&shards),
      name_(std::move(name)),
      format_(quantization.format),
      zeros_less_one_(quantization.zeros_less_one),
      scheme_(quantization.schemes.front()) {
  if (is_compressed_tensors()) {
    inspect_compressed_tensors(quantization);
  } else if (format_ == WeightFormat::awq) {
    inspect_awq();
  } else {
    inspect_gptq();
  }
  const Suffixes suffixes = suffixes_of(format_);
  require_floats(file_of(suffixes.scales), name_of(suffixes.scales));
  if (scheme_.needs_group_index || shards.contains(name_of(suffixes.group_index))) {
    require_words(suffixes.group_index, {k_});
  }
}

void PackedLayer::inspect_awq() {
  k_ = layer_extent(file_of(".qweight"), name_of(".qweight"), 0);
  n_ = layer_extent(file_of(".qweight"), name_of(".qweight"), 1, kPerWord);
  require_words(".qweight", {k_, n_ / kPerWord});
  require_shape(".scales", {groups(), n_});
  require_words(".qzeros", {groups(), n_ / kPerWord});
}

void PackedLayer::inspect_gptq() {
  k_ = layer_extent(file_of(".qweight"), name_of(".qweight"), 0, kPerWord);
  n_ = layer_extent(file_of(".qweight"), name_of(".qweight"), 1);
  require_words(".qweight", {k_ / kPerWord, n_});
  require_shape(".scales", {groups(), n_});
  require_words(".qzeros", {groups(), ceil_div(n_, kPerWord)});
}

void PackedLayer::inspect_compressed_tensors(const Quantization& quantization) {
  const SafetensorsFile& file = file_of(".weight_shape");
  const std::string shape_name = name_of(".weight_shape");
  const DType dtype = file.dtype(shape_name);
  if (file.shape(shape_name) != Shape{2} || (dtype != DType::i64 && dtype != DType::i32)) {
    file.reject_tensor(shape_name, "must be I64 [2]");
  }
  const Tensor extents = read(".weight_shape");
  n_ = dtype == DType::i64 ? extents.row<std::int64_t>()[0] : extents.row<std::int32_t>()[0];
  k_ = dtype == DType::i64 ? extents.row<std::int64_t>()[1] : extents.row<std::int32_t>()[1];
  if (std::min(k_, n_) < 1 || std::max(k_, n_) > kMaxDimension) {
    file.reject_tensor(shape_name,
                       fmt::format("holds [{}, {}], but sizes go from 1 to the limit of {}", n_, k_, kMaxDimension));
  }

  // Of several schemes, the layer has the one that its tensors fit.
  const Shape& scales = file_of(".weight_scale").shape(name_of(".weight_scale"));
  const auto fitting = std::ranges::find_if(quantization.schemes, [&](const Scheme& scheme) {
    return scales == Shape{n_, group_count(k_, scheme.group)} &&
           scheme.stores_zeros == shards_->contains(name_of(".weight_zero_point")) &&
           (!scheme.needs_group_index || shards_->contains(name_of(".weight_g_idx")));
  });
  if (fitting != quantization.schemes.end()) scheme_ = *fitting;

  require_words(".weight_packed", {n_, ceil_div(k_, kPerWord)});
  require_shape(".weight_scale", {n_, groups()});
  if (scheme_.stores_zeros) require_words(".weight_zero_point", {ceil_div(n_, kPerWord), groups()});
}

void PackedLayer::require_shape(std::string_view suffix, const Shape& shape) const {
  if (file_of(suffix).shape(name_of(suffix)) == shape) return;
  file_of(suffix).reject_tensor(
      name_of(suffix), fmt::format("must have the shape {} in a 4-bit layer with K = {}, N = {} and group_size {}",
                                   shape, k_, n_, scheme_.group));
}

void PackedLayer::require_words(std::string_view suffix, const Shape& shape) const {
  if (file_of(suffix).dtype(name_of(suffix)) != DType::i32)
    file_of(suffix).reject_tensor(name_of(suffix), "must be I32");
  require_shape(suffix, shape);
}

const SafetensorsFile& PackedLayer::file_of(std::string_view suffix) const { return shards_->file_of(name_of(suffix)); }

Tensor PackedLayer::read(std::string_view suffix) const { return file_of(suffix).tensor(name_of(suffix)); }

DType PackedLayer::scale_type() const {
  const std::string_view scales = suffixes_of(format_).scales;
  return file_of(scales).dtype(name_of(scales));
}

/// [N, groups], or empty when every zero is 8.
Tensor PackedLayer::read_zeros(DType dtype) const {
  if (!scheme_.stores_zeros) return {};
  const Tensor stored = read(suffixes_of(format_).zeros);
  const Tensor words = is_compressed_tensors() ? stored : transposed(stored);
  // The writer subtracted from whole words, so a zero of 0 borrowed from its neighbour, and the carry here repays it.
  const std::uint32_t correction = zeros_less_one_ ? 0x11111111 : 0;
  Tensor zeros = host_tensor(dtype, n_, groups());
  bool symmetric = true;
  for (std::int64_t n = 0; n < n_; ++n) {
    const std::int64_t index = format_ == WeightFormat::awq ? kAwqNibble[n % kPerWord] : n % kPerWord;
    for (std::int64_t group = 0; group < zeros.cols; ++group) {
      const std::uint32_t zero = nibble(words.row<std::uint32_t>(n / kPerWord)[group] + correction, index);
      symmetric = symmetric && zero == 8;
      store(zeros, n, group, static_cast<float>(zero));
    }
  }
  return symmetric ? Tensor() : zeros;
}

/// Empty when the groups are in their usual order.
Tensor PackedLayer::read_group_index() const {
  const std::string_view suffix = suffixes_of(format_).group_index;
  if (!shards_->contains(name_of(suffix))) return {};
  Tensor index = read(suffix);
  const std::span<const std::int32_t> group_of(index.row<std::int32_t>(), k_);
  // compressed-tensors fills it with -1 until it has an order.
  if (is_compressed_tensors() && std::ranges::count(group_of, -1) > 0) return {};
  bool usual = true;
  for (std::int64_t k = 0; k < k_; ++k) {
    if (group_of[k] < 0 || group_of[k] >= groups()) {
      file_of(suffix).reject_tensor(
          name_of(suffix),
          fmt::format("puts input {} in group {}, but the layer has {} groups", k, group_of[k], groups()));
    }
    usual = usual && group_of[k] == (scheme_.group == kPerChannel ? 0 : k / scheme_.group);
  }
  return usual ? Tensor() : index;
}

Int4Weights PackedLayer::read_groups(DType dtype) const {
  const std::string_view suffix = suffixes_of(format_).scales;
  const Tensor scales = read_finite(file_of(suffix), name_of(suffix), dtype);
  const Tensor zeros = read_zeros(dtype);
  return {.k = k_,
          .group = scheme_.group,
          .zero_point = zeros.empty() ? ZeroPoint::symmetric : ZeroPoint::integer,
          .scales = is_compressed_tensors() ? scales : transposed(scales),
          .offsets = zeros,
          .group_index = read_group_index()};
}

Tensor PackedLayer::read_codes() const {
  Tensor words = read(suffixes_of(format_).codes);
  if (format_ == WeightFormat::awq) words = words_along_inputs(words);
  if (!is_compressed_tensors()) words = transposed(words);
  // A little-endian word of eight inputs is four bytes of two.
  return {{words.data, DType::u8, n_, ceil_div(k_, 2), words.cols * size_of(words.dtype)}, words.owner};
}

}  // namespace nibblebench::io
