#include "nibblebench/io/quantization_config.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <optional>
#include <string>
#include <system_error>

#include "nibblebench/io/limits.hpp"

namespace nibblebench::io {
namespace {

/// Where the quantizer's settings stand: in config.json, in its own file, or in both. The first to have a key counts.
using Sources = std::vector<ConfigSection>;

Sources find_sources(const ConfigSection& config) {
  Sources sources;
  for (const ConfigSection& owner : {config, config.section("text_config").value_or(config)}) {
    const auto inner = owner.section(owner.spelling({"quantization_config", "compression_config"}));
    if (inner && !inner->keys().empty() && sources.empty()) sources.push_back(*inner);
  }
  for (const char* name : {"quantize_config.json", "quant_config.json"}) {
    const std::filesystem::path file = config.file().parent_path() / name;
    std::error_code ignored;
    if (exists(symlink_status(file, ignored))) sources.emplace_back(file);
  }
  return sources;
}

/// One setting: the source that has it, and its spelling there.
struct Setting {
  ConfigSection source;
  std::string_view key;

  [[noreturn]] void reject(std::string_view cause) const { source.reject_key(key, cause); }
};

Setting find_setting(const Sources& sources, std::initializer_list<std::string_view> spellings) {
  const auto found =
      std::ranges::find_if(sources, [&](auto& source) { return source.has(source.spelling(spellings)); });
  const ConfigSection& source = found == sources.end() ? sources.front() : *found;
  return {source, source.spelling(spellings)};
}

void require_four_bits(const Setting& bits) {
  const std::optional<std::int64_t> value = bits.source.integer(bits.key);
  if (!value) bits.reject("is needed");
  if (value != 4) bits.reject(fmt::format("{}-bit weights are not read, only 4-bit ones", *value));
}

std::int64_t group_size(const Setting& group) {
  const std::int64_t value = group.source.integer(group.key, kPerChannel).value_or(0);
  if (value == 0) group.reject("must be a number of inputs, or -1 for all");
  return value;
}

/// Refuses a key that is present with another value than the one that we read.
void require_word(const ConfigSection& source, std::string_view key, std::string_view word) {
  if (source.word(key).value_or(std::string(word)) != word) {
    source.reject_key(key, fmt::format("only \"{}\" is read", word));
  }
}

Quantization read_awq(const Sources& sources) {
  require_four_bits(find_setting(sources, {"bits", "w_bit"}));
  for (const ConfigSection& source : sources) {
    for (const char* key : {"version", "format", "checkpoint_format"}) require_word(source, key, "gemm");
    if (source.word("backend") == "llm-awq") source.reject_key("backend", "only AutoAWQ's gemm layout is read");
    if (source.flag("zero_point") == false) source.reject_key("zero_point", "AWQ without zeros is not read");
  }
  return {WeightFormat::awq, {{.group = group_size(find_setting(sources, {"group_size", "q_group_size"}))}}};
}

/// GPTQModel's `dynamic` maps patterns of layer names to other settings.
void refuse_overrides(const ConfigSection& source) {
  const std::optional<ConfigSection> dynamic = source.section("dynamic");
  if (!dynamic) return;
  for (const std::string& pattern : dynamic->keys()) {
    if (pattern.starts_with("-:")) continue;  // layers that stay unquantized
    const std::optional<ConfigSection> other = dynamic->section(pattern);
    if (other && (other->has("bits") || other->has("group_size"))) {
      dynamic->reject_key(pattern, "bits and group sizes that vary by layer are not read");
    }
  }
}

/// The versions differ only in what their zeros mean, so nothing in the tensors would show a wrong guess.
bool is_gptq_v1(const Sources& sources) {
  std::optional<std::string> agreed;
  for (const ConfigSection& source : sources) {
    if (source.flag("is_marlin_format") == true) {
      source.reject_key("is_marlin_format", "Marlin-packed weights are not read");
    }
    const std::string_view key = source.spelling({"checkpoint_format", "format"});
    const std::optional<std::string> format = source.word(key);
    if (!format) continue;
    if (format == "marlin") source.reject_key(key, "Marlin-packed weights are not read");
    if (format != "gptq" && format != "gptq_v2") source.reject_key(key, R"(only "gptq" and "gptq_v2" are read)");
    if (agreed && agreed != format) source.reject_key(key, fmt::format("config.json says \"{}\"", *agreed));
    agreed = format;
  }
  return agreed != "gptq_v2";
}

Quantization read_gptq(const Sources& sources) {
  require_four_bits(find_setting(sources, {"bits"}));
  for (const ConfigSection& source : sources) refuse_overrides(source);
  const bool v1 = is_gptq_v1(sources);
  const Setting desc_act = find_setting(sources, {"desc_act"});
  const std::int64_t group = group_size(find_setting(sources, {"group_size"}));
  const bool reordered = desc_act.source.flag(desc_act.key).value_or(false) && group != kPerChannel;
  return {WeightFormat::gptq, {{.group = group, .needs_group_index = reordered}}, v1};
}

Scheme read_config_group(const ConfigSection& group) {
  require_word(group, "format", "pack-quantized");
  if (group.has("input_activations")) group.reject_key("input_activations", "quantized activations are not run");
  const std::optional<ConfigSection> weights = group.section("weights");
  if (!weights) group.reject_key("weights", "is needed");
  require_four_bits({*weights, "num_bits"});
  require_word(*weights, "type", "int");
  const std::string strategy = weights->word("strategy").value_or("group");
  if (strategy != "group" && strategy != "channel") {
    weights->reject_key("strategy", R"(only "group" and "channel" are read)");
  }
  return {.group = strategy == "channel" ? kPerChannel : group_size({*weights, "group_size"}),
          .stores_zeros = !weights->flag("symmetric").value_or(true),
          .needs_group_index = weights->is_text("actorder") && weights->word("actorder") == "group"};
}

Quantization read_compressed_tensors(const ConfigSection& source) {
  if (!source.has("format")) source.reject_key("format", "only \"pack-quantized\" is read");
  require_word(source, "format", "pack-quantized");
  if (const auto sparsity = source.section("sparsity_config")) require_word(*sparsity, "format", "dense");
  const std::optional<ConfigSection> groups = source.section("config_groups");
  Quantization quantization = {WeightFormat::compressed_tensors};
  for (const std::string& name : groups ? groups->keys() : std::vector<std::string>()) {
    const std::optional<ConfigSection> group = groups->section(name);
    if (!group) continue;
    const Scheme scheme = read_config_group(*group);
    if (std::ranges::count(quantization.schemes, scheme) == 0) quantization.schemes.push_back(scheme);
    if (quantization.schemes.size() > kMaxSchemes) {
      source.reject_key("config_groups", fmt::format("the limit is {} different schemes", kMaxSchemes));
    }
  }
  if (quantization.schemes.empty()) source.reject_key("config_groups", "must say how the weights are quantized");
  return quantization;
}

}  // namespace

std::string_view name_of(WeightFormat format) {
  switch (format) {
    case WeightFormat::awq:
      return "awq";
    case WeightFormat::gptq:
      return "gptq";
    case WeightFormat::compressed_tensors:
      return "ct";
    default:
      return "";
  }
}

Quantization read_quantization(const ConfigSection& config) {
  const Sources sources = find_sources(config);
  if (sources.empty()) return {};
  const Setting setting = find_setting(sources, {"quant_method"});
  std::string method = setting.source.word(setting.key).value_or("");
  // The quantizers' own files are older than the key.
  if (method.empty() && sources.back().file().filename() == "quantize_config.json") method = "gptq";
  if (method.empty() && sources.back().has("w_bit")) method = "awq";

  if (method == "awq") return read_awq(sources);
  if (method == "gptq") return read_gptq(sources);
  if (method == "compressed-tensors") return read_compressed_tensors(setting.source);
  setting.reject(R"(only "awq", "gptq" and "compressed-tensors" are read)");
}

}  // namespace nibblebench::io
