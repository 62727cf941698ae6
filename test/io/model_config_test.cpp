#include "nibblebench/io/model_config.hpp"

#include <fmt/format.h>

#include <catch2/catch_test_macros.hpp>
#include <string>

#include "support/input_errors.hpp"
#include "support/temp_folder.hpp"

namespace nibblebench::io {
namespace {

ConfigSection config_of(std::string_view json) { return ConfigSection(test::TempFolder().write("config.json", json)); }

/// Each distinct shape as "KxN*count".
std::string shapes_of(std::string_view json, std::int64_t ranks = 1) {
  Notes notes;
  std::string text;
  for (const LayerShape& shape : rank_shapes(linear_layers(config_of(json), notes), ranks)) {
    text += fmt::format("{}{}x{}*{}", text.empty() ? "" : " ", shape.k, shape.n, shape.count);
  }
  return text;
}

std::optional<PatchShape> patch_of(std::string_view json) {
  Notes notes;
  return patch_embedding(config_of(json), notes);
}

constexpr std::string_view kLlama3 = R"({"model_type": "llama", "hidden_size": 4096, "intermediate_size": 14336,
    "num_attention_heads": 32, "num_key_value_heads": 8, "num_hidden_layers": 32})";

TEST_CASE("Dense models have their published shapes", "[io]") {
  CHECK(shapes_of(kLlama3) == "4096x6144*32 4096x4096*32 4096x28672*32 14336x4096*32");
  CHECK(shapes_of(R"({"model_type": "qwen3", "hidden_size": 5120, "intermediate_size": 25600, "head_dim": 128,
      "num_attention_heads": 64, "num_key_value_heads": 8, "num_hidden_layers": 64})") ==
        "5120x10240*64 8192x5120*64 5120x51200*64 25600x5120*64");
  CHECK(shapes_of(R"({"model_type": "gemma"})") == "3072x12288*28 4096x3072*28 3072x49152*28 24576x3072*28");
  CHECK(shapes_of(R"({"model_type": "phi", "hidden_size": 2560, "intermediate_size": 10240, "num_hidden_layers": 32,
      "num_key_value_heads": null})") == "2560x7680*32 2560x2560*32 2560x10240*32 10240x2560*32");
  CHECK(shapes_of(R"({"model_type": "phi3"})") == "3072x9216*32 3072x3072*32 3072x16384*32 8192x3072*32");
  CHECK(shapes_of(R"({"model_type": "gpt2", "n_embd": 1600, "n_head": 25, "n_layer": 48, "n_inner": null})") ==
        "1600x4800*48 1600x1600*48 1600x6400*48 6400x1600*48");
  CHECK(shapes_of(R"({"model_type": "gpt_neox"})") == "6144x18432*44 6144x6144*44 6144x24576*44 24576x6144*44");
}

TEST_CASE("Falcon's key-value heads follow its two switches", "[io]") {
  CHECK(shapes_of(R"({"model_type": "falcon", "num_kv_heads": 71})") ==
        "4544x4672*32 4544x4544*32 4544x18176*32 18176x4544*32");
  CHECK(shapes_of(R"({"model_type": "falcon", "multi_query": false})").starts_with("4544x13632*32"));
  CHECK(shapes_of(R"({"model_type": "falcon", "new_decoder_architecture": true, "multi_query": true,
      "hidden_size": 8192, "num_attention_heads": 128, "num_kv_heads": 8})")
            .starts_with("8192x9216*32"));
}

TEST_CASE("Omitted key-value heads take the default, and null ones the number of heads", "[io]") {
  CHECK(shapes_of(R"({"model_type": "mistral"})").starts_with("4096x6144*32"));
  CHECK(shapes_of(R"({"model_type": "mistral", "num_key_value_heads": null})").starts_with("4096x12288*32"));
}

TEST_CASE("Experts count once each, and equal shapes are merged", "[io]") {
  CHECK(shapes_of(R"({"model_type": "mixtral"})") == "4096x6144*32 4096x4096*32 4096x28672*256 14336x4096*256");
  CHECK(shapes_of(R"({"model_type": "qwen2_moe"})") ==
        "2048x6144*24 2048x2048*24 2048x2816*1440 1408x2048*1440 2048x11264*24 5632x2048*24");
  CHECK(shapes_of(R"({"model_type": "qwen3_moe", "num_hidden_layers": 6, "decoder_sparse_step": 2, "head_dim": 128,
      "mlp_only_layers": [3], "num_experts": 10})") ==
        "2048x5120*6 4096x2048*6 2048x12288*4 6144x2048*4 2048x1536*20 768x2048*20");
  CHECK(shapes_of(R"({"model_type": "llama4", "text_config": {"interleave_moe_layer_step": 2}})") ==
        "5120x7168*48 5120x5120*48 5120x32768*24 16384x5120*24 5120x16384*408 8192x5120*408");
  CHECK(shapes_of(R"({"model_type": "deepseek_v3", "hidden_size": 7168, "intermediate_size": 18432,
      "moe_intermediate_size": 2048, "num_hidden_layers": 61, "num_attention_heads": 128, "n_routed_experts": 256,
      "n_shared_experts": 1, "first_k_dense_replace": 3, "q_lora_rank": 1536, "kv_lora_rank": 512,
      "qk_nope_head_dim": 128, "qk_rope_head_dim": 64, "v_head_dim": 128})",
                  8) ==
        "7168x2112*61 1536x3072*61 512x4096*61 2048x7168*61 7168x4608*3 2304x7168*3 7168x512*14906 256x7168*14906");
}

TEST_CASE("A nested text_config takes its own type's defaults", "[io]") {
  constexpr std::string_view kLlava = R"({"model_type": "llava", "text_config": {"model_type": "llama"},
      "vision_config": {"model_type": "clip_vision_model", "hidden_size": 1024, "image_size": 336, "patch_size": 14}})";
  CHECK(shapes_of(kLlava) == "4096x12288*32 4096x4096*32 4096x22016*32 11008x4096*32");
  CHECK(patch_of(kLlava) == PatchShape{3, 336, 14, 1024});
  CHECK(shapes_of(R"({"model_type": "gemma3", "text_config": {"hidden_size": 2560, "intermediate_size": 10240,
      "num_hidden_layers": 34}})") == "2560x4096*34 2048x2560*34 2560x20480*34 10240x2560*34");
}

TEST_CASE("A vision_config gives its patch embedding", "[io]") {
  CHECK(!patch_of(kLlama3));
  CHECK(patch_of(R"({"model_type": "llava", "vision_config": {}})") == PatchShape{3, 224, 32, 768});
  CHECK(patch_of(R"({"model_type": "qwen2_vl", "vision_config": {"hidden_size": 3584, "in_chans": 3}})") ==
        PatchShape{6, 448, 14, 1280});
  CHECK(patch_of(R"({"vision_config": {"hidden_size": 64, "image_size": [48, 48], "patch_size": [8, 8]}})") ==
        PatchShape{3, 48, 8, 64});
  Notes notes;
  CHECK(!patch_embedding(config_of(R"({"vision_config": {"model_type": "convnet"}})"), notes));
  CHECK(notes.size() == 1);
  CHECK_REJECTED(patch_of(R"({"model_type": "llava", "vision_config": {"image_size": 8}})"),
                 "vision_config.image_size is 8");
}

TEST_CASE("Ranks share heads and channels, and replicate scarce key-value heads", "[io]") {
  CHECK(shapes_of(kLlama3, 4) == "4096x1536*32 1024x4096*32 4096x7168*32 3584x4096*32");
  CHECK(shapes_of(kLlama3, 16) == "4096x512*32 256x4096*32 4096x1792*32 896x4096*32");
  CHECK_REJECTED(shapes_of(kLlama3, 3), "32 attention heads of layer \"QKV\" cannot be divided among 3");
  CHECK_REJECTED(shapes_of(R"({"model_type": "llama", "hidden_size": 96, "num_attention_heads": 12,
      "num_key_value_heads": 4})",
                           6),
                 "4 key-value heads");
  CHECK_REJECTED(shapes_of(R"({"model_type": "llama", "intermediate_size": 1001})", 2), "1001 channels");
}

TEST_CASE("An unknown type needs its sizes, and is noted", "[io]") {
  CHECK_REJECTED(shapes_of(R"({"model_type": "novel"})"), "model_type \"novel\" is unknown");
  CHECK_REJECTED(shapes_of("{}"), "there is no model_type");
  Notes notes;
  const auto layers = linear_layers(config_of(R"({"model_type": "novel", "hidden_size": 64, "intermediate_size": 96,
      "num_attention_heads": 4, "num_hidden_layers": 2})"),
                                    notes);
  CHECK(rank_shapes(layers, 1) == std::vector<LayerShape>{{64, 192, 4}, {64, 64, 2}, {96, 64, 2}});
  CHECK(notes.size() == 1);
  CHECK(shapes_of(R"({"hidden_size": 64, "intermediate_size": 96, "num_attention_heads": 4, "num_hidden_layers": 2,
      "hidden_act": "relu2"})") == "64x192*2 64x64*2 64x96*2 96x64*2");
}

TEST_CASE("A bad size is refused with its key and value", "[io]") {
  for (const std::string value : {"0", "-1", "1.5", "\"4096\"", "true", "[1]", "99999999999"}) {
    CHECK_REJECTED(shapes_of(R"({"text_config": {"model_type": "llama", "hidden_size": )" + value + "}}"),
                   "config.json: text_config.hidden_size is " + value);
  }
  CHECK_REJECTED(shapes_of(R"({"model_type": "llama", "hidden_size": 100})"), "no multiple of the 32");
  CHECK_REJECTED(shapes_of(R"({"model_type": "llama", "num_key_value_heads": 5})"), "do not divide the 32");
  CHECK_REJECTED(shapes_of(R"({"model_type": "llama", "num_hidden_layers": 100001})"), "the limit is 100000");
  CHECK_REJECTED(shapes_of(R"({"model_type": "llama", "head_dim": 16777216})"), "past the limit");
  CHECK_REJECTED(shapes_of("{\"model_type\":\n llama}"), "line 2");
}

TEST_CASE("A config reads the same however it was saved", "[io]") {
  const std::string expected = shapes_of(kLlama3);
  CHECK(shapes_of("\xef\xbb\xbf" + std::string(kLlama3) + "\r\n") == expected);
  CHECK(shapes_of(R"({"limit": [-Infinity, Infinity, NaN], )" + std::string(kLlama3.substr(1))) == expected);
  std::string utf16 = "\xff\xfe";
  for (const char c : kLlama3) utf16 += {c, '\0'};
  CHECK(shapes_of(utf16) == expected);
}

}  // namespace
}  // namespace nibblebench::io
