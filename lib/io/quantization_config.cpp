#include "nibblebench/io/quantization_config.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <optional>
#include <ranges>
#include <system_error>
#include <utility>

#include "nibblebench/io/files.hpp"
#include "nibblebench/io/limits.hpp"
#include "nibblebench/io/quantizers/quantizers.hpp"
#include "nibblebench/io/text_config.hpp"

namespace nibblebench::io {
namespace {

Sources find_sources(const ConfigSection& config) {
  Sources sources;
  for (const ConfigSection& owner : nested_sections(config)) {
    const auto inner = owner.section(owner.spelling({"quantization_config", "compression_config"}));
    if (inner && !inner->keys().empty() && sources.empty()) sources.push_back(*inner);
  }
  // A config under another name may share its folder with those of other models.
  if (config.file().filename() != "config.json") return sources;
  for (const char* name : {"quantize_config.json", "quant_config.json", "hf_quant_config.json"}) {
    const std::filesystem::path file = config.file().parent_path() / name;
    std::error_code ignored;
    if (exists(symlink_status(file, ignored))) sources.emplace_back(file);
  }
  return sources;
}

/// The quantizers' own files are older than the key quant_method.
std::string implied_method(const ConfigSection& source) {
  if (source.file().filename() == "quantize_config.json") return "gptq";
  if (source.has("w_bit")) return "awq";
  return source.has("quant_algo") || source.has("quantization") ? "modelopt" : "";
}

}  // namespace

std::size_t Quantization::place_of(const Scheme& scheme) {
  const std::size_t place = std::ranges::find(schemes_, scheme) - schemes_.begin();
  if (place > kMaxSchemes) reject(file_, fmt::format("has more different schemes than the limit of {}", kMaxSchemes));
  if (place == schemes_.size()) schemes_.push_back(scheme);
  return place;
}

void Quantization::add_rule(NamePattern pattern, const Scheme& scheme) {
  constexpr std::int64_t kLayersOfASmallModel = 100;
  cost_ += pattern.cost();
  require_quick_for(kLayersOfASmallModel);
  rules_.push_back({std::move(pattern), place_of(scheme)});
}

const Scheme& Quantization::scheme_of(const std::string& layer, std::span<const Scheme* const> candidates) const {
  const auto possible = [&](std::size_t scheme) {
    return candidates.empty() || std::ranges::count(candidates, &schemes_[scheme]) > 0;
  };
  const auto rule = std::ranges::find_if(
      rules_, [&](const Rule& each) { return each.pattern.is_readable() && each.pattern.matches(layer); });
  std::size_t scheme = rule == rules_.end() ? default_ : rule->scheme;
  // An earlier pattern that cannot be read matters only if it offers a second answer.
  for (const Rule& earlier : std::ranges::subrange(rules_.begin(), rule)) {
    if (earlier.pattern.is_readable() || earlier.scheme == scheme || !possible(earlier.scheme)) continue;
    if (!possible(scheme) || earlier.pattern.matches(layer)) scheme = earlier.scheme;
  }
  return possible(scheme) ? schemes_[scheme] : *candidates.front();
}

void Quantization::require_quick_for(std::int64_t layers) const {
  if (cost_ * static_cast<double>(layers) <= kMaxMatchingCost) return;
  reject(file_, fmt::format("has patterns whose matching would pass the limit of {:g} steps", kMaxMatchingCost));
}

Quantization read_quantization(const ConfigSection& config) {
  const Sources sources = find_sources(config);
  if (sources.empty()) return {};
  const Setting setting = find_setting(sources, {"quant_method"});
  const std::string method = setting.source.word(setting.key).value_or(implied_method(sources.back()));

  if (method == "awq") return read_awq(sources);
  if (method == "auto-round" || method == "auto_round" || method == "intel/auto-round") return read_auto_round(sources);
  if (method == "gptq") return read_gptq(sources);
  if (method == "compressed-tensors") return read_compressed_tensors(setting.source);
  if (method == "fp8") return read_fp8(setting.source);
  if (method == "mxfp4") return read_mxfp4(setting.source);
  if (method.starts_with("modelopt")) return read_modelopt(sources);
  Quantization quantization(setting.source.file());
  skip_listed_layers(quantization, sources, NamePattern::Syntax::glob);
  quantization.set_default(unknown_scheme(setting, "that quantizer's weights are not read"));
  return quantization;
}

}  // namespace nibblebench::io
