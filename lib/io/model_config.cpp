#include "nibblebench/io/model_config.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <set>

#include "nibblebench/io/architectures.hpp"
#include "nibblebench/io/files.hpp"
#include "nibblebench/io/limits.hpp"

namespace nibblebench::io {
namespace {

/// The table's row for a model type, or an empty row.
template <class Row, std::size_t Rows>
Row row_for(const std::array<Row, Rows>& table, std::string_view model_type) {
  const auto* row = std::ranges::find(table, model_type, &Row::model_type);
  return row == table.end() ? Row() : *row;
}

/// A part's own type. Some configs omit it, or repeat that of the whole.
std::string type_of_part(const ConfigSection& part, std::string_view whole, std::string_view usual) {
  const std::string own = part.word("model_type").value_or("");
  return (own.empty() || own == whole) && !usual.empty() ? std::string(usual) : own;
}

/// The sizes of a config's language model, with its architecture's defaults.
class TextModel {
 public:
  explicit TextModel(const ConfigSection& config) : keys_(config.section("text_config").value_or(config)) {
    const Composite composite = row_for(kComposites, config.word("model_type").value_or(""));
    if (composite.needs_text_config && !config.has("text_config")) config.reject_key("text_config", "is needed");
    type_ = type_of_part(keys_, composite.model_type, composite.text);
    defaults_ = row_for(kArchitectures, type_);
  }

  [[nodiscard]] bool known() const { return !defaults_.model_type.empty(); }
  [[nodiscard]] std::string unknown_type() const {
    return type_.empty() ? "there is no model_type" : fmt::format("model_type {} is unknown", in_quotes(type_));
  }

  /// Of an unknown architecture only the activation tells: gates come with SiLU and the like.
  [[nodiscard]] bool gated() const {
    if (known()) return defaults_.gated;
    const std::string activation = keys_.word("hidden_act").value_or("");
    return !activation.starts_with("relu") && activation != "gelu" && activation != "gelu_new";
  }

  [[nodiscard]] std::vector<LinearLayer> layers() const {
    std::vector<LinearLayer> layers;
    if (keys_.has("kv_lora_rank")) {
      add_latent_attention(layers);
    } else {
      add_attention(layers, hidden(), attention(), blocks());
    }
    const std::int64_t sparse = experts() > 0 ? blocks_with_experts() : 0;
    if (sparse < blocks()) add_mlp(layers, hidden(), {dense_width(), gated()}, blocks() - sparse);
    if (sparse > 0) add_experts(layers, sparse);
    return layers;
  }

  [[nodiscard]] Attention attention() const {
    const std::int64_t hidden_size = hidden();
    const std::int64_t head_count = heads();
    if (!keys_.has("head_dim") && defaults_.head_dim == 0 && hidden_size % head_count != 0) {
      keys_.reject_key("head_dim", fmt::format("a hidden size of {} is no multiple of the {} attention heads",
                                               hidden_size, head_count));
    }
    const std::int64_t head_dim = size({"head_dim"}, defaults_.head_dim, hidden_size / head_count);
    return {head_count, kv_heads(), head_dim};
  }

 private:
  /// The config's value, or else the first default that is not 0.
  [[nodiscard]] std::int64_t size(std::initializer_list<std::string_view> spellings, std::int64_t preset,
                                  std::int64_t derived = 0) const {
    const std::string_view key = keys_.spelling(spellings);
    const std::int64_t value = keys_.integer(key).value_or(preset != 0 ? preset : derived);
    if (value == 0) keys_.reject_key(key, known() ? "is needed" : unknown_type() + ", so it has no default");
    return value;
  }

  [[nodiscard]] std::int64_t hidden() const { return size({"hidden_size", "n_embd", "n_embed"}, defaults_.hidden); }
  [[nodiscard]] std::int64_t heads() const { return size({"num_attention_heads", "n_head"}, defaults_.heads); }

  [[nodiscard]] std::int64_t width() const {
    return size({"intermediate_size", "n_inner", "ffn_hidden_size", "ffn_dim"}, defaults_.width,
                known() ? 4 * hidden() : 0);
  }

  [[nodiscard]] std::int64_t dense_width() const {
    return defaults_.experts.dense_width == 0 ? width()
                                              : size({"intermediate_size_mlp"}, defaults_.experts.dense_width);
  }

  [[nodiscard]] std::int64_t blocks() const {
    const auto spellings = {std::string_view("num_hidden_layers"), std::string_view("n_layer")};
    const std::int64_t count = size(spellings, defaults_.blocks);
    if (count > kMaxBlocks) keys_.reject_key(keys_.spelling(spellings), fmt::format("the limit is {}", kMaxBlocks));
    return count;
  }

  [[nodiscard]] std::int64_t kv_heads() const {
    // Falcon's first models ignore their num_kv_heads, and its later ones their multi_query.
    if (defaults_.multi_query && !keys_.flag("new_decoder_architecture").value_or(false)) {
      return keys_.flag("multi_query").value_or(true) ? 1 : heads();
    }
    const std::string_view key = keys_.spelling({"num_key_value_heads", "num_kv_heads"});
    const std::int64_t count = size({key}, keys_.is_null(key) ? 0 : defaults_.kv_heads, heads());
    if (heads() % count != 0) {
      keys_.reject_key(key, fmt::format("{} key-value heads do not divide the {} attention heads", count, heads()));
    }
    return count;
  }

  /// DeepSeek's: keys and values, and in most models queries, pass through a narrow layer that is not split.
  void add_latent_attention(std::vector<LinearLayer>& layers) const {
    const std::int64_t plain = size({"qk_nope_head_dim"}, 0);
    const std::int64_t rotary = size({"qk_rope_head_dim"}, 0);
    const std::int64_t value = size({"v_head_dim"}, 0);
    const std::int64_t kv_rank = size({"kv_lora_rank"}, 0);
    const std::int64_t q_rank = keys_.integer("q_lora_rank", 0).value_or(0);
    const auto per_head = [&](std::int64_t extent) { return Stretch{Stretch::Unit::head, heads(), extent}; };
    const Stretch latent = {Stretch::Unit::channel, q_rank + kv_rank + rotary};
    layers.push_back({"latent", Split::none, hidden(), {latent}, blocks()});
    layers.push_back({"Q", Split::outputs, q_rank > 0 ? q_rank : hidden(), {per_head(plain + rotary)}, blocks()});
    layers.push_back({"KV", Split::outputs, kv_rank, {per_head(plain + value)}, blocks()});
    layers.push_back({"attention output", Split::inputs, hidden(), {per_head(value)}, blocks()});
  }

  [[nodiscard]] std::int64_t experts() const {
    if (known() && defaults_.experts.count == 0) return 0;
    const std::string_view key = keys_.spelling({"num_local_experts", "num_experts", "n_routed_experts"});
    return keys_.integer(key, 0).value_or(defaults_.experts.count);
  }

  [[nodiscard]] std::int64_t blocks_with_experts() const {
    const std::int64_t first = keys_.integer("first_k_dense_replace", 0).value_or(0);
    const std::int64_t step =
        keys_.integer(keys_.spelling({"decoder_sparse_step", "interleave_moe_layer_step"})).value_or(1);
    const std::vector<std::int64_t> listed = keys_.integers("mlp_only_layers", 0);
    const std::set<std::int64_t> dense(listed.begin(), listed.end());
    std::int64_t count = 0;
    for (std::int64_t block = first, end = blocks(); block < end; ++block) {
      if ((block + 1) % step == 0 && !dense.contains(block)) ++count;
    }
    return count;
  }

  void add_experts(std::vector<LinearLayer>& layers, std::int64_t block_count) const {
    const bool has_own_width = keys_.has("moe_intermediate_size") || defaults_.experts.width != 0;
    const std::int64_t expert_width =
        has_own_width ? size({"moe_intermediate_size"}, defaults_.experts.width) : width();
    add_mlp(layers, hidden(), {expert_width, gated()}, block_count * experts(), "expert");

    // Shared experts see every token, so they run as one MLP.
    const std::int64_t pooled =
        keys_.integer("n_shared_experts", 0).value_or(defaults_.experts.shared_count) * expert_width;
    const std::int64_t shared = keys_.integer("shared_expert_intermediate_size", 0)
                                    .value_or(pooled > 0 ? pooled : defaults_.experts.shared_width);
    if (shared > 0) add_mlp(layers, hidden(), {shared, gated()}, block_count, "shared expert");
  }

  ConfigSection keys_;
  std::string type_;
  Architecture defaults_;
};

/// The side of a square, given as a number or as a list of equal ones. 0 when it is not square.
std::int64_t side(const ConfigSection& keys, std::string_view key, std::int64_t preset) {
  if (!keys.is_list(key)) return keys.integer(key).value_or(preset);
  const std::vector<std::int64_t> sides = keys.integers(key, 1);
  return !sides.empty() && std::ranges::min(sides) == std::ranges::max(sides) ? sides.front() : 0;
}

}  // namespace

std::vector<LinearLayer> linear_layers(const ConfigSection& config, Notes& notes) {
  const TextModel model(config);
  std::vector<LinearLayer> layers = model.layers();
  if (!model.known()) {
    notes.push_back(fmt::format("{}, so every block is taken to have attention and an MLP {} a gate",
                                model.unknown_type(), model.gated() ? "with" : "without"));
  }
  return layers;
}

Attention attention_of(const ConfigSection& config) { return TextModel(config).attention(); }

std::optional<PatchShape> patch_embedding(const ConfigSection& config, Notes& notes) {
  const std::optional<ConfigSection> keys = config.section("vision_config");
  if (!keys) return std::nullopt;
  const Composite composite = row_for(kComposites, config.word("model_type").value_or(""));
  const VisionTower tower = row_for(kVisionTowers, type_of_part(*keys, composite.model_type, composite.vision));

  // Qwen2-VL's hidden_size is that of its language model.
  const bool has_embed_dim = tower.model_type == "qwen2_vl_vision" || keys->has("embed_dim");
  // A patch that spans several frames is one with as many times the channels.
  const std::int64_t frames = keys->integer("temporal_patch_size").value_or(tower.frames);
  PatchShape shape = {
      .channels = frames * keys->integer(keys->spelling({"num_channels", "in_channels", "in_chans"})).value_or(3),
      .image = side(*keys, "image_size", tower.image),
      .patch = side(*keys, "patch_size", tower.patch),
      .n = keys->integer(has_embed_dim ? "embed_dim" : "hidden_size").value_or(tower.hidden)};
  if (shape.patch == 0 || shape.n == 0) {
    notes.emplace_back("vision_config gives no square patch_size or no hidden_size, so it adds no patch embedding");
    return std::nullopt;
  }
  if (shape.patch * shape.patch > kMaxDimension / shape.channels) {
    keys->reject_key("patch_size", fmt::format("a patch of {} channels may hold at most the limit of {} values",
                                               shape.channels, kMaxDimension));
  }
  if (shape.image == 0) {
    constexpr std::int64_t kPatchesPerSide = 32;
    shape.image = kPatchesPerSide * shape.patch;
    notes.push_back(fmt::format("vision_config fixes no square image_size, so {} is taken", shape.image));
  }
  if (shape.image < shape.patch) {
    keys->reject_key("image_size", fmt::format("an image must hold a patch of {}", shape.patch));
  }
  return shape;
}

}  // namespace nibblebench::io
