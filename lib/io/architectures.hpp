// What the transformers library assumes for the sizes that a config.json omits. 0 stands for no default.
#pragma once

#include <array>
#include <cstdint>
#include <string_view>

namespace nibblebench::io {

struct ExpertDefaults {
  std::int64_t count = 0;
  std::int64_t width = 0;  ///< By default that of the MLP.
  std::int64_t shared_width = 0;
  std::int64_t shared_count = 0;  ///< Of shared experts as wide as the others.
  std::int64_t dense_width = 0;   ///< Of the blocks without experts, where it is not that of the MLP.
};

struct Architecture {
  std::string_view model_type;
  bool gated = true;
  std::int64_t hidden = 0;
  std::int64_t width = 0;  ///< Of the MLP; by default 4 · hidden.
  std::int64_t blocks = 0;
  std::int64_t heads = 0;
  std::int64_t kv_heads = 0;  ///< By default as many as heads.
  std::int64_t head_dim = 0;  ///< By default hidden / heads.
  ExpertDefaults experts;
  bool multi_query = false;
};

constexpr bool kGated = true;
constexpr bool kPlain = false;

constexpr auto kArchitectures = std::to_array<Architecture>({
    {"llama", kGated, 4096, 11008, 32, 32},
    {"llama4_text", kGated, 5120, 8192, 48, 40, 8, 128, {16, 0, 0, 1, 16384}},
    {"mistral", kGated, 4096, 14336, 32, 32, 8},
    {"ministral", kGated, 4096, 14336, 32, 32, 8},
    {"ministral3", kGated, 4096, 14336, 34, 32, 8, 128},
    {"mixtral", kGated, 4096, 14336, 32, 32, 8, 0, {8}},
    {"qwen2", kGated, 4096, 22016, 32, 32, 32},
    {"qwen2_moe", kGated, 2048, 5632, 24, 16, 16, 0, {60, 1408, 5632}},
    {"qwen2_vl_text", kGated, 8192, 29568, 80, 64, 8},
    {"qwen2_5_vl_text", kGated, 8192, 29568, 80, 64, 8},
    {"qwen3", kGated, 4096, 22016, 32, 32, 32, 128},
    {"qwen3_moe", kGated, 2048, 6144, 24, 32, 4, 0, {128, 768}},
    {"qwen3_vl_text", kGated, 4096, 22016, 32, 32, 32, 128},
    {"qwen3_vl_moe_text", kGated, 2048, 5632, 24, 16, 16, 0, {60, 1408}},
    {"gemma", kGated, 3072, 24576, 28, 16, 16, 256},
    {"gemma2", kGated, 2304, 9216, 26, 8, 4, 256},
    {"gemma3_text", kGated, 2304, 9216, 26, 8, 4, 256},
    {"phi", kPlain, 2048, 8192, 24, 32},
    {"phi3", kGated, 3072, 8192, 32, 32},
    {"phimoe", kGated, 4096, 6400, 32, 32, 8, 0, {16}},
    {"falcon", kPlain, 4544, 0, 32, 71, 0, 0, {}, true},
    {"gpt2", kPlain, 768, 0, 12, 12},
    {"gpt_bigcode", kPlain, 768, 0, 12, 12, 0, 0, {}, true},
    {"gpt_neox", kPlain, 6144, 24576, 44, 64},
    {"gptj", kPlain, 4096, 0, 28, 16},
    {"bloom", kPlain, 64, 0, 2, 8},
    {"opt", kPlain, 768, 3072, 12, 12},
    {"starcoder2", kPlain, 3072, 12288, 30, 24, 2},
});

struct VisionTower {
  std::string_view model_type;
  std::int64_t hidden = 0;
  std::int64_t patch = 0;
  std::int64_t image = 0;
  std::int64_t frames = 1;  ///< That one patch spans.
};

constexpr auto kVisionTowers = std::to_array<VisionTower>({
    {"clip_vision_model", 768, 32, 224},
    {"siglip_vision_model", 768, 16, 224},
    {"llama4_vision_model", 768, 14, 448},
    {"pixtral", 1024, 16, 1024},
    {"qwen2_vl_vision", 1280, 14, 0, 2},
    {"qwen2_5_vl_vision", 3584, 14, 0, 2},
    {"qwen3_vl_vision", 1152, 16, 0, 2},
});

/// A model of a text part and a vision part, with the types that they have when they name none of their own.
struct Composite {
  std::string_view model_type;
  std::string_view text;
  std::string_view vision;
  bool needs_text_config = false;  ///< Without one, its sizes would not be those of `text`.
};

constexpr auto kComposites = std::to_array<Composite>({
    {"llava", "llama", "clip_vision_model"},
    {"llava_next", "llama", "clip_vision_model"},
    {"llava_onevision", "qwen2", "siglip_vision_model"},
    {"llama4", "llama4_text", "llama4_vision_model"},
    {"gemma3", "gemma3_text", "siglip_vision_model"},
    {"paligemma", "gemma", "siglip_vision_model", true},
    {"mistral3", "mistral", "pixtral", true},
    {"qwen2_vl", "qwen2_vl_text", "qwen2_vl_vision"},
    {"qwen2_5_vl", "qwen2_5_vl_text", "qwen2_5_vl_vision"},
    {"qwen3_vl", "qwen3_vl_text", "qwen3_vl_vision"},
    {"qwen3_vl_moe", "qwen3_vl_moe_text", "qwen3_vl_vision"},
});

}  // namespace nibblebench::io
