#include "nibblebench/io/byte_layouts.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <cfloat>
#include <span>
#include <utility>

#include "nibblebench/io/matrices.hpp"

namespace nibblebench::io {
namespace {

std::span<std::uint8_t> bytes_of(const Tensor& tensor) { return {tensor.row<std::uint8_t>(), tensor.bytes()}; }

/// Writers differ in their axes of length one: [N], [N, 1], or [rows, 1, columns, 1].
Shape squeezed(Shape shape) {
  std::erase(shape, 1);
  return shape;
}

template <class IsBad>
void reject_bytes(const SafetensorsFile& file, const std::string& name, const Tensor& tensor, std::string_view what,
                  const IsBad& is_bad) {
  const std::span bytes = bytes_of(tensor);
  const std::int64_t at = std::ranges::find_if(bytes, is_bad) - bytes.begin();
  if (at < std::ssize(bytes))
    file.reject_tensor(name, fmt::format("holds {} at [{}, {}]", what, at / tensor.cols, at % tensor.cols));
}

/// Signed bytes become unsigned codes.
Tensor moved_up(Tensor bytes) {
  for (std::uint8_t& byte : bytes_of(bytes)) byte ^= 0x80;
  bytes.dtype = DType::u8;
  return bytes;
}

float read_positive(const Shards& shards, const std::string& name) {
  const SafetensorsFile& file = shards.file_of(name);
  if (!squeezed(file.shape(name)).empty()) file.reject_tensor(name, "must be a single number");
  const float value = load(read_finite(file, name, DType::f32), 0, 0);
  if (value < FLT_MIN) file.reject_tensor(name, fmt::format("holds {}, but a scale must be above zero", value));
  return value;
}

}  // namespace

bool is_in_bytes(const Shards& shards, const Scheme& scheme, const std::string& layer) {
  return scheme.floats ||
         (scheme.format == WeightFormat::compressed_tensors && !shards.contains(layer + ".weight_packed"));
}

ByteLayer::ByteLayer(const Shards& shards, Scheme scheme, const std::string& name, LayerShape shape,
                     std::int64_t stacked)
    : shards_(&shards),
      scheme_(std::move(scheme)),
      shape_(shape),
      matrices_(std::max<std::int64_t>(stacked, 1)),
      codes_(name + (shards.contains(name + ".weight_packed") ? ".weight_packed" : ".weight")),
      scales_(name + ".weight_scale") {
  Shape codes{shape.n, shape.k * scheme_.bits / 8};
  if (stacked > 0 && scheme_.format == WeightFormat::mxfp4) {
    codes_ = name + "_blocks";
    scales_ = name + "_scales";
    codes = {shape.n, group_count(shape.k, scheme_.group), scheme_.group / 2};
  } else if (stacked > 0 && shards.contains(name)) {
    codes_ = name;
    scales_ = name + "_scale";
  }
  // Despite its name it multiplies.
  if (scheme_.format == WeightFormat::fp8 && !shards.contains(scales_)) scales_ += "_inv";
  const quant::Format format = scheme_.weight_format(true);
  require_extents(codes_, codes);
  require_extents(scales_, scale_shape());
  const DType stored = shards.file_of(scales_).dtype(scales_);
  if (scheme_.bits == 4 && stored != format.scale_dtype(DType::f32)) {
    shards.file_of(scales_).reject_tensor(scales_, format.group == 16 ? "must be F8_E4M3" : "must be U8");
  }
  if (scheme_.bits == 8 && (stored != DType::u8 || !scheme_.floats)) require_floats(shards.file_of(scales_), scales_);
  if (format.zero == quant::Zero::integer) {
    zeros_ = name + ".weight_zero_point";
    require_extents(zeros_, scale_shape());
    if (shards.file_of(zeros_).dtype(zeros_) != DType::i8) shards.file_of(zeros_).reject_tensor(zeros_, "must be I8");
  }
  if (format.global != quant::GlobalScale::none) {
    global_ = name + (scheme_.format == WeightFormat::modelopt ? ".weight_scale_2" : ".weight_global_scale");
    require_extents(global_, {});
  }
  if (const std::string order = name + ".weight_g_idx"; shards.contains(order)) {
    shards.file_of(order).reject_tensor(order, "is an activation order, which runs only with packed integers");
  }
}

Shape ByteLayer::scale_shape() const {
  if (scheme_.group == kPerTensor) return {1, 1};
  return {ceil_div(shape_.n, scheme_.block_outputs), group_count(shape_.k, scheme_.group)};
}

void ByteLayer::require_extents(const std::string& tensor, Shape shape) const {
  if (matrices_ > 1) shape.insert(shape.begin(), matrices_);
  const SafetensorsFile& file = shards_->file_of(tensor);
  if (squeezed(file.shape(tensor)) == squeezed(shape)) return;
  file.reject_tensor(tensor, fmt::format("must have the shape {} in a layer of {} with K = {} and N = {}", shape,
                                         scheme_.text(), shape_.k, shape_.n));
}

DType ByteLayer::scale_type() const {
  const DType stored = shards_->file_of(scales_).dtype(scales_);
  return is_activation_type(stored) ? stored : DType::f32;
}

Tensor ByteLayer::read_scale_bytes() const {
  const SafetensorsFile& file = shards_->file_of(scales_);
  Tensor bytes = file.tensor(scales_);
  const std::uint8_t first_bad = bytes.dtype == DType::e4m3 ? 0x7f : 0xff;
  reject_bytes(file, scales_, bytes, "a NaN or a negative scale", [&](std::uint8_t byte) { return byte >= first_bad; });
  if (scheme_.bits == 4) return bytes;
  Tensor floats = host_tensor(DType::f32, bytes.rows, bytes.cols);
  std::ranges::transform(bytes_of(bytes), floats.row<float>(), quant::float_from_e8m0);
  return floats;
}

quant::Quantized ByteLayer::read_scales(DType dtype) const {
  const SafetensorsFile& file = shards_->file_of(scales_);
  const Shape shape = scale_shape();
  const auto shaped = [&](const Tensor& flat) {
    return Tensor({flat.data, flat.dtype, matrices_ * shape[0], shape[1]}, flat.owner);
  };
  quant::Quantized weights{
      .format = scheme_.weight_format(true), .dtype = dtype, .paired_inputs = scheme_.bits == 4 ? shape_.k : 0};
  weights.scales =
      shaped(size_of(file.dtype(scales_)) == 1 ? read_scale_bytes()
                                               : read_finite(file, scales_, weights.format.scale_dtype(dtype)));
  if (scheme_.group == kPerTensor) weights.scales = repeated_to(shape_.n, weights.scales);
  if (!zeros_.empty()) weights.zeros = shaped(moved_up(shards_->file_of(zeros_).tensor(zeros_)));
  if (!global_.empty()) {
    weights.row_scales = host_tensor(DType::f32, shape_.n, 1);
    std::fill_n(weights.row_scales.row<float>(), shape_.n, read_positive(*shards_, global_));
  }
  return weights;
}

Tensor ByteLayer::read_codes() const {
  const SafetensorsFile& file = shards_->file_of(codes_);
  const Tensor flat = file.tensor(codes_);
  const std::int64_t rows = matrices_ * shape_.n;
  Tensor codes({flat.data, flat.dtype, rows, flat.size() / rows}, flat.owner);
  if (codes.dtype == DType::e4m3)
    reject_bytes(file, codes_, codes, "a NaN", [](std::uint8_t byte) { return (byte & 0x7f) == 0x7f; });
  if (codes.dtype == DType::i8) return moved_up(codes);
  codes.dtype = DType::u8;
  return codes;
}

StaticScale read_static_scale(const Shards& shards, const InputScheme& inputs, const std::string& layer) {
  // The first is transformers' name for it, and the second that of the quantizers.
  const std::string scale = layer + ".activation_scale";
  StaticScale result{read_positive(shards, shards.contains(scale) ? scale : layer + ".input_scale")};
  if (!inputs.has_zero) return result;
  const std::string zero = layer + ".input_zero_point";
  const SafetensorsFile& file = shards.file_of(zero);
  if (file.dtype(zero) != DType::i8 || !squeezed(file.shape(zero)).empty())
    file.reject_tensor(zero, "must be a single I8");
  result.zero = load(moved_up(file.tensor(zero)), 0, 0);
  return result;
}

}  // namespace nibblebench::io
