#include "nibblebench/io/scheme.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <array>
#include <vector>

namespace nibblebench::io {
namespace {

constexpr std::int64_t kBlock = 128;
constexpr std::int64_t kNvfp4Group = 16;
constexpr std::int64_t kMxGroup = 32;
constexpr float kLeastInputScale = 1e-10F / 448;  // vLLM's

std::string element_name(int bits, bool floats) {
  if (!floats) return fmt::format("int{}", bits);
  if (bits == 4) return "e2m1";
  return bits == 8 ? "e4m3" : fmt::format("float{}", bits);
}

/// What shares a scale. `whole` is the word for all of a row.
std::string scales_text(std::int64_t group, std::int64_t block_outputs, std::string_view whole) {
  if (block_outputs > 1) return fmt::format("in blocks of {}x{}", block_outputs, group);
  if (group > 0) return fmt::format("in groups of {}", group);
  return fmt::format("by {}", group == kPerTensor ? "tensor" : whole);
}

std::string weights_text(const Scheme& scheme) {
  return fmt::format("{}{} weights {}", scheme.zero_point == ZeroPoint::symmetric ? "" : "asymmetric ",
                     element_name(scheme.bits, scheme.floats),
                     scales_text(scheme.group, scheme.block_outputs, "channel"));
}

std::string inputs_text(const InputScheme& inputs) {
  return fmt::format("{}{}{} activations {}", inputs.is_static ? "static " : "", inputs.has_zero ? "asymmetric " : "",
                     element_name(inputs.bits, inputs.floats), scales_text(inputs.group, 1, "token"));
}

bool scales_run(const Scheme& scheme) {
  const std::int64_t group = scheme.group;
  if (scheme.floats && scheme.zero_point != ZeroPoint::symmetric) return false;
  if (scheme.floats && scheme.bits == 8) {
    return scheme.block_outputs == 1 ? group < 0 || group % kBlock == 0
                                     : scheme.block_outputs == kBlock && group == kBlock;
  }
  if (scheme.block_outputs > 1) return false;
  if (scheme.floats) return group == kNvfp4Group || group == kMxGroup;
  return group != kPerTensor || (scheme.bits == 8 && scheme.zero_point == ZeroPoint::symmetric);
}

/// scales_run in words.
std::string_view scales_that_run(const Scheme& scheme) {
  if (!scheme.floats) return "those by channel or in groups, and symmetric int8 by tensor";
  if (scheme.bits == 4) return "symmetric ones in groups of 16 or 32";
  return "symmetric ones by tensor, by channel, in groups of a multiple of 128, or in blocks of 128x128";
}

bool inputs_run(const Scheme& scheme) {
  const InputScheme& inputs = scheme.inputs;
  if (scheme.runs_weight_only()) return scheme.floats && scheme.bits == 4;
  if (inputs.bits != 8 || inputs.floats != scheme.floats || (inputs.floats && inputs.has_zero)) return false;
  if (inputs.is_static && inputs.group != kPerTensor) return false;
  if (scheme.block_outputs > 1) return inputs.group == kBlock;
  if (scheme.bits == 4) return scheme.floats && scheme.group == kMxGroup && inputs.group < 0;
  return scheme.group < 0 && scheme.zero_point == ZeroPoint::symmetric && inputs.group < 0;
}

/// inputs_run in words.
std::string_view inputs_that_run(const Scheme& scheme) {
  if (scheme.block_outputs > 1) return "unquantized ones, or dynamic symmetric e4m3 in groups of 128";
  if (scheme.floats && (scheme.bits == 4 ? scheme.group == kMxGroup : scheme.group < 0))
    return "unquantized ones, or symmetric e4m3 by tensor or dynamic by token";
  const bool takes_int8 = scheme.bits == 8 && scheme.group < 0 && scheme.zero_point == ZeroPoint::symmetric;
  return takes_int8 ? "unquantized ones, or int8 by tensor or dynamic by token" : "unquantized ones";
}

}  // namespace

std::string_view name_of(WeightFormat format) {
  constexpr std::array kNames = {"", "awq", "gptq", "ct", "fp8", "modelopt", "mxfp4", ""};
  return kNames.at(static_cast<std::size_t>(format));
}

std::string Scheme::text() const {
  if (!quantized()) return "unquantized";
  if (!other_name.empty()) return other_name;
  std::vector<std::string> words = {std::string(name_of(format)), element_name(bits, floats)};
  if (floats && bits == 8 && format != WeightFormat::fp8) words.insert(words.begin() + 1, "fp8");
  if (floats && bits == 4 && format != WeightFormat::mxfp4)
    words.insert(words.begin() + 1, group == 16 ? "nvfp4" : "mxfp4");
  if (block_outputs > 1) {
    words.push_back(fmt::format("block:{}x{}", block_outputs, group));
  } else {
    words.push_back(group == kPerTensor ? "group:tensor" : fmt::format("group:{}", group));
  }
  if (!floats) words.push_back(fmt::format("zeros:{}", name_of(zero_point)));
  if (actorder) words.emplace_back("actorder:1");
  if (inputs.bits > 0) words.push_back("activations:" + element_name(inputs.bits, inputs.floats));
  if (inputs.is_static) words.emplace_back("static");
  return fmt::to_string(fmt::join(words, " "));
}

std::optional<std::string> Scheme::refusal() const {
  if (!quantized()) return std::nullopt;
  if (!objection.empty()) return objection;
  const std::string element = element_name(bits, floats);
  if (bits != 4 && bits != 8) return fmt::format("{} weights do not run, only those of 4 or 8 bits", element);
  if (format == WeightFormat::awq && bits != 4) return "AWQ's weights run only with 4 bits";
  if (!scales_run(*this)) return fmt::format("{} do not run, only {}", weights_text(*this), scales_that_run(*this));
  if (inputs.bits == 0 || inputs_run(*this)) return std::nullopt;
  return fmt::format("{} do not run with {}, only with {}", weights_text(*this), inputs_text(inputs),
                     inputs_that_run(*this));
}

quant::Format Scheme::weight_format(bool stored) const {
  using enum quant::ScaleType;
  quant::Format result{.bits = bits, .group = group, .block_rows = static_cast<int>(block_outputs)};
  if (!floats) {
    const bool symmetric = zero_point == ZeroPoint::symmetric;
    result.rule = symmetric ? quant::Rule::symmetric : quant::Rule::asymmetric;
    result.code = quant::Code::integer;
    result.zero = symmetric ? quant::Zero::fixed : quant::Zero::integer;
    // A scale that applies to the sums keeps all its bits.
    result.scale_type = bits == 8 && symmetric && group < 0 ? f32 : layer;
  } else if (bits == 8) {
    result.rule = quant::Rule::fp8;
    result.code = quant::Code::e4m3;
    result.scale_type = f32;
  } else {
    result.rule = group == kNvfp4Group ? quant::Rule::nvfp4 : quant::Rule::mxfp4;
    result.code = quant::Code::e2m1;
    result.scale_type = group == kNvfp4Group ? e4m3 : e8m0;
    const bool multiplies = stored && format == WeightFormat::modelopt;
    if (group == kNvfp4Group) result.global = multiplies ? quant::GlobalScale::multiplies : quant::GlobalScale::divides;
  }
  if (stored) result.rule = quant::Rule::none;
  return result;
}

quant::Format Scheme::input_format() const {
  if (inputs.bits == 0 || runs_weight_only()) return {};
  const quant::Rule of_integers = inputs.has_zero ? quant::Rule::asymmetric : quant::Rule::symmetric;
  return {.rule = inputs.floats ? quant::Rule::fp8 : of_integers,
          .code = inputs.floats ? quant::Code::e4m3 : quant::Code::integer,
          .bits = inputs.bits,
          .group = inputs.group,
          .zero = inputs.has_zero ? quant::Zero::integer : quant::Zero::fixed,
          .least_scale = kLeastInputScale,
          .scale_type = inputs.power_of_two ? quant::ScaleType::e8m0 : quant::ScaleType::f32};
}

}  // namespace nibblebench::io
