#include "nibblebench/io/sweep_file.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <charconv>
#include <limits>
#include <map>
#include <optional>
#include <set>
#include <string_view>

#include "nibblebench/core/layer_kinds.hpp"
#include "nibblebench/core/paths.hpp"
#include "nibblebench/core/spelling.hpp"
#include "nibblebench/io/files.hpp"
#include "nibblebench/io/limits.hpp"
#include "nibblebench/io/yaml.hpp"

namespace nibblebench::io {
namespace {

using Kind = YamlNode::Kind;
using Words = std::vector<std::string>;

constexpr std::int64_t kLargestSize = std::numeric_limits<std::int32_t>::max();

const Words kFileKeys = {"benchmark_mode", "output_dir", "model_params", "quantization_config_recipe_names",
                         "sparsity_config_recipe_names"};
const Words kEntryKeys = {"matrix_shapes",         "name",   "high_precision_dtype", "use_torch_compile",
                          "torch_compile_mode",    "device", "model_type",           "enable_profiler",
                          "enable_memory_profiler"};
const Words kShapeKeys = {"name", "shapes", "min_power", "max_power"};
const Words kModelTypes = [] {
  Words types(kLayerNames.begin(), kLayerNames.end());
  types.emplace_back("transformer_block");
  return types;
}();

/// The known key that an unknown one was meant to be: one a few edits away, or the one that its telling word names.
std::optional<std::string> meant_key(std::string_view key, const Words& known) {
  constexpr std::size_t kLongestCompared = 64;
  const std::string typed = folded(key.substr(0, kLongestCompared));
  std::string near = nearest(typed, known);
  if (edit_distance(typed, near) <= std::max<std::size_t>(near.size() / 4, 1)) return near;
  for (const std::string_view word : {"sparsity", "quantization", "recipe", "dtype", "precision"}) {
    const auto has_word = [&](std::string_view name) { return name.find(word) != std::string_view::npos; };
    const auto named = std::ranges::find_if(known, has_word);
    if (has_word(typed) && named != known.end()) return *named;
  }
  return std::nullopt;
}

/// A value, with the key that messages call it by.
struct Field {
  std::string_view key;
  const YamlNode* node = nullptr;
};

/// A map's known keys that are not null.
struct Fields {
  int line = 0;
  std::map<std::string_view, const YamlNode*> values;

  [[nodiscard]] std::optional<Field> find(std::string_view key) const {
    const auto found = values.find(key);
    return found == values.end() ? std::nullopt : std::optional(Field{key, found->second});
  }
};

std::optional<std::int64_t> whole_number(std::string text) {
  std::erase(text, '_');  // as in 16_384
  std::int64_t value = 0;
  const auto [end, status] = std::from_chars(text.data(), text.data() + text.size(), value);
  return status == std::errc() && end == text.data() + text.size() ? std::optional(value) : std::nullopt;
}

std::string shown(const YamlNode& node) {
  if (node.kind == Kind::scalar) return in_quotes(node.text);
  if (node.kind == Kind::list) return fmt::format("a list of {}", node.items.size());
  return node.kind == Kind::map ? "a map" : "empty";
}

class SweepReader {
 public:
  explicit SweepReader(const std::filesystem::path& path) : yaml_(path), file_{.path = path} {}

  SweepFile read() {
    const Fields top = fields({"the file", &yaml_.root()}, kFileKeys);
    if (const auto mode = top.find("benchmark_mode")) choice(*mode, {"inference"});
    if (const auto folder = top.find("output_dir"); folder && !text(*folder).empty())
      file_.output_dir = user_path(text(*folder));
    file_.recipes = names(top.find("quantization_config_recipe_names"));
    file_.sparsities = names(top.find("sparsity_config_recipe_names"));
    const Field entries = required(top, "model_params");
    for (const YamlNode* item : entries.node->kind == Kind::map ? std::vector{entries.node} : filled_list(entries)) {
      file_.entries.push_back(entry({"an item of model_params", item}));
    }
    return file_;
  }

 private:
  [[noreturn]] void fail(const Field& field, std::string_view cause) const {
    reject(file_.path, field.node->line, fmt::format("{} is {}, but {}", field.key, shown(*field.node), cause));
  }

  /// Once for each key, however often aliases repeat it.
  bool first_warning_at(const YamlNode* key) {
    constexpr std::size_t kMostWarnings = 100;
    return warned_.size() < kMostWarnings && warned_.insert(key).second;
  }

  void warn(int line, std::string_view message) {
    file_.warnings.push_back(fmt::format("{}:{}: {}", file_.path.string(), line, message));
  }

  /// Ignoring a key that is misspelt or misplaced would run another sweep than the one that was meant.
  void judge_unknown_key(const YamlNode& key, const YamlNode& value, const Words& known) {
    if (!judged_.insert(&key).second) return;
    const auto refuse = [&](std::string_view cause) {
      reject(file_.path, key.line, fmt::format("the key {} {}", in_quotes(key.text), cause));
    };
    const auto is_among = [&](const Words& keys) { return std::ranges::count(keys, key.text) > 0; };
    if (!value.anchored) {  // or else the key only holds a value for aliases
      if (is_among(kFileKeys)) refuse("belongs at the top level");
      if (is_among(kEntryKeys) && key.text != "name") refuse("belongs in an item of model_params");
      if (const auto meant = meant_key(key.text, known)) refuse(fmt::format("is unknown; did you mean {}?", *meant));
    }
    if (first_warning_at(&key)) warn(key.line, fmt::format("the unknown key {} is ignored", in_quotes(key.text)));
  }

  Fields fields(const Field& field, const Words& known) {
    if (field.node->kind != Kind::map) fail(field, fmt::format("must be a map with keys such as {}", known.front()));
    Fields result{.line = field.node->line};
    std::map<std::string_view, int> own_lines;
    for (const auto& [key, value, merged] : field.node->entries) {
      if (std::ranges::count(known, key->text) == 0) {
        judge_unknown_key(*key, *value, known);
        continue;
      }
      if (!merged && !own_lines.emplace(key->text, key->line).second) {
        reject(file_.path, key->line,
               fmt::format("the key {} is repeated: it is on line {} too", key->text, own_lines.at(key->text)));
      }
      result.values[key->text] = value;
      if (value->kind == Kind::null) result.values.erase(key->text);
    }
    return result;
  }

  [[nodiscard]] Field required(const Fields& map, std::string_view key) const {
    if (const std::optional<Field> field = map.find(key)) return *field;
    reject(file_.path, map.line, fmt::format("the key {} is missing or empty", key));
  }

  [[nodiscard]] const std::string& text(const Field& field) const {
    if (field.node->kind != Kind::scalar) fail(field, "must be a single value");
    if (field.node->text.size() > kMaxYamlText) fail(field, fmt::format("the limit is {} bytes", kMaxYamlText));
    if (field.node->text.find('\0') != std::string::npos) fail(field, "may not hold a zero byte");
    return field.node->text;
  }

  [[noreturn]] void fail_choice(const Field& field, std::string_view word, const Words& choices) const {
    fail(field, fmt::format("must be one of {}; the nearest is {}", fmt::join(choices, ", "), nearest(word, choices)));
  }

  std::string choice(const Field& field, const Words& choices) const {  // NOLINT(modernize-use-nodiscard)
    std::string word = folded(text(field));
    if (std::ranges::count(choices, word) == 0) fail_choice(field, word, choices);
    return word;
  }

  [[nodiscard]] bool flag(const std::optional<Field>& field, bool preset) const {
    if (!field) return preset;
    const std::string word = folded(text(*field));
    if (word == "true" || word == "yes" || word == "on" || word == "1") return true;
    if (word == "false" || word == "no" || word == "off" || word == "0") return false;
    fail_choice(*field, word, {"true", "false"});
  }

  [[nodiscard]] std::int64_t integer(const Field& field, std::int64_t least, std::int64_t most) const {
    const std::optional<std::int64_t> value = whole_number(text(field));
    if (!value || *value < least || *value > most) {
      fail(field, fmt::format("must be a whole number from {} to {}", least, most));
    }
    return *value;
  }

  [[nodiscard]] const std::vector<const YamlNode*>& filled_list(const Field& field) const {
    if (field.node->kind != Kind::list || field.node->items.empty()) fail(field, "must be a list of at least one item");
    return field.node->items;
  }

  /// A list, or one name alone. Null items are left out.
  [[nodiscard]] std::vector<Located> names(const std::optional<Field>& field) const {
    if (!field) return {};
    std::vector<Located> result;
    for (const YamlNode* item : field->node->kind == Kind::list ? field->node->items : std::vector{field->node}) {
      if (item->kind != Kind::null) result.push_back({text({field->key, item}), item->line});
      if (result.size() > kMaxSweepRecipes) fail(*field, fmt::format("the limit is {}", kMaxSweepRecipes));
    }
    return result;
  }

  SweepEntry entry(const Field& item) {
    const Fields keys = fields(item, kEntryKeys);
    SweepEntry entry{.line = keys.line,
                     .compile_mode = compile_mode(keys),
                     .profiler = flag(keys.find("enable_profiler"), false),
                     .memory_profiler = flag(keys.find("enable_memory_profiler"), false)};
    if (const auto name = keys.find("name")) entry.name = text(*name);
    if (const auto type = keys.find("high_precision_dtype")) entry.dtype = dtype(*type);
    if (const auto device = keys.find("device")) read_device(*device, entry);
    if (const auto type = keys.find("model_type")) {
      // torchao's ln_linear has a ReLU unless it names another activation.
      entry.model_type = folded(text(*type)) == "ln_linear" ? "ln_linear_relu" : choice(*type, kModelTypes);
    }
    for (const YamlNode* group : filled_list(required(keys, "matrix_shapes"))) {
      const std::vector<ProductShape> more = shapes({"an item of matrix_shapes", group});
      shape_count_ += std::ssize(more);
      if (shape_count_ > kMaxSweepCases) {
        reject(file_.path, group->line, fmt::format("the file has more cases than the limit of {}", kMaxSweepCases));
      }
      entry.shapes.insert(entry.shapes.end(), more.begin(), more.end());
    }
    return entry;
  }

  /// A mode alone means compiled.
  [[nodiscard]] std::string compile_mode(const Fields& keys) const {
    const std::optional<Field> field = keys.find("torch_compile_mode");
    std::string mode;
    if (field && folded(text(*field)) != "none") {
      mode = choice(*field, {"default", "reduce-overhead", "max-autotune", "max-autotune-no-cudagraphs"});
    }
    if (!flag(keys.find("use_torch_compile"), !mode.empty())) return "";
    return mode.empty() ? "default" : mode;
  }

  [[nodiscard]] DType dtype(const Field& field) const {
    const std::optional<DType> type = parse_dtype(text(field));
    if (type && is_activation_type(*type)) return *type;
    const std::string word = folded(text(field));
    fail_choice(field, word.starts_with("torch.") ? word : "torch." + word,
                {"torch.bfloat16", "torch.float16", "torch.float32"});
  }

  void read_device(const Field& field, SweepEntry& entry) const {
    const Words devices = {"cpu", "cuda", "xpu", "mps"};
    const std::string word = folded(text(field));
    const std::size_t colon = word.find(':');
    const std::int64_t ordinal = colon == std::string::npos ? 0 : whole_number(word.substr(colon + 1)).value_or(-1);
    entry.device = word.substr(0, colon);
    if (std::ranges::count(devices, entry.device) == 0 || ordinal < 0 || ordinal > kLargestSize) {
      fail_choice(field, entry.device, devices);
    }
    entry.ordinal = static_cast<int>(ordinal);
  }

  std::vector<ProductShape> shapes(const Field& item) {
    const Fields keys = fields(item, kShapeKeys);
    Words presets = preset_names();
    presets.insert(presets.begin(), "custom");
    const std::optional<Field> name = keys.find("name");
    const std::string preset = name ? choice(*name, presets) : "custom";
    std::optional<Powers> powers = default_powers(preset);
    for (const auto& [key, value] : keys.values) {
      const bool applies = key == "name" || (key == "shapes" ? preset == "custom" : powers.has_value());
      if (!applies && first_warning_at(value)) warn(value->line, fmt::format("{} has no effect on {}", key, preset));
    }
    if (preset == "custom") return custom_shapes(required(keys, "shapes"));
    if (!powers) return preset_shapes(preset);

    if (const auto least = keys.find("min_power")) powers->least = static_cast<int>(integer(*least, 0, kHighestPower));
    if (const auto most = keys.find("max_power")) powers->most = static_cast<int>(integer(*most, 0, kHighestPower));
    if (powers->least > powers->most) {
      reject(file_.path, keys.line, fmt::format("min_power is {}, above max_power, {}", powers->least, powers->most));
    }
    return preset_shapes(preset, *powers);
  }

  [[nodiscard]] std::vector<ProductShape> custom_shapes(const Field& list) const {
    std::vector<ProductShape> result;
    for (const YamlNode* shape : filled_list(list)) {
      if (shape->kind != Kind::list || shape->items.size() != 3) {
        fail({"a shape", shape}, "must be [m, k, n], as in shapes: [[16, 4096, 4096]]");
      }
      const auto size = [&](std::string_view axis, int i) { return integer({axis, shape->items[i]}, 1, kLargestSize); };
      result.push_back({size("a shape's m", 0), size("a shape's k", 1), size("a shape's n", 2)});
    }
    return result;
  }

  YamlFile yaml_;
  SweepFile file_;
  std::set<const YamlNode*> judged_;
  std::set<const YamlNode*> warned_;
  std::int64_t shape_count_ = 0;
};

}  // namespace

SweepFile read_sweep_file(const std::filesystem::path& path) { return SweepReader(path).read(); }

}  // namespace nibblebench::io
