// Which of a checkpoint's tensors are the text model's linear layers, and what it lacks.
#include <fmt/format.h>

#include <catch2/catch_test_macros.hpp>
#include <map>
#include <string>

#include "nibblebench/io/checkpoint.hpp"
#include "support/checkpoints.hpp"
#include "support/descriptions.hpp"
#include "support/devices.hpp"
#include "support/input_errors.hpp"
#include "support/temp_folder.hpp"

namespace nibblebench::io {
namespace {

using test::left_out_of;
using test::Packing;
using test::shapes_in;
using Names = std::vector<std::string>;

constexpr std::string_view kSizes =
    R"("hidden_size": 64, "intermediate_size": 96, "num_attention_heads": 4, "num_key_value_heads": 2)";
constexpr std::string_view kOneBlock = "96x64*1 64x96*2 64x32*2 64x64*2";

struct Model {
  test::TempFolder folder;
  test::SampleFile file;

  Model& add(const std::string& tensor, const Shape& shape, DType dtype = DType::bf16) {
    std::int64_t size = 1;
    for (const std::int64_t extent : shape) size *= extent;
    test::cpu().fill_bytes(file.tensors[tensor] = host_tensor(dtype, 1, size), 0);
    file.shapes[tensor] = shape;
    return *this;
  }

  Model& add_attention(const std::string& block) {
    for (const char* name : {"q", "o"}) add(fmt::format("{}.self_attn.{}_proj.weight", block, name), {64, 64});
    for (const char* name : {"k", "v"}) add(fmt::format("{}.self_attn.{}_proj.weight", block, name), {32, 64});
    return *this;
  }

  Model& add_mlp(const std::string& owner) {
    return add(owner + ".gate_proj.weight", {96, 64})
        .add(owner + ".up_proj.weight", {96, 64})
        .add(owner + ".down_proj.weight", {64, 96});
  }

  Model& add_block(const std::string& block) { return add_attention(block).add_mlp(block + ".mlp"); }

  [[nodiscard]] ModelDescription describe(std::string_view config, std::int64_t ranks = 1) const {
    folder.write("config.json", config);
    if (!file.tensors.empty()) file.save(folder / "model.safetensors");
    return Checkpoint(folder.path(), ranks).description();
  }
};

std::string config(std::string_view type, int blocks, std::string_view more = "") {
  return fmt::format(R"({{"model_type": "{}", "num_hidden_layers": {}, {}{}{}}})", type, blocks, kSizes,
                     more.empty() ? "" : ", ", more);
}

TEST_CASE("Draft blocks, embeddings, heads and other matrices are left out, each with its reason", "[io]") {
  Model model;
  model.add_block("model.layers.0")
      .add_block("model.layers.1")
      .add("model.layers.1.shared_head.head.weight", {500, 64});
  model.add("mtp.fc.weight", {64, 128}).add("lm_head.weight", {500, 64}).add("model.tokens.weight", {500, 64});
  model.add("model.layers.0.self_attn.q_norm.weight", {4, 16}).add("model.layers.0.conv1d.weight", {64, 1, 4});
  model.file.add_layer("model.embed_tokens", Packing::compressed_tensors, {.k = 64, .n = 500, .group = 32});
  for (const char* type : {"glm4_moe", "novel"}) {
    const ModelDescription description = model.describe(config(type, 1, R"("vocab_size": 500)"));
    CHECK(shapes_in(description) == kOneBlock);
    CHECK(left_out_of(description, "draft").size() == 9);
    CHECK(left_out_of(description, "head") == Names{"lm_head", "model.tokens"});
    CHECK(left_out_of(description, "looked up") == Names{"model.embed_tokens"});
    CHECK(left_out_of(description, "not the weights").size() == 2);
    CHECK(left_out_of(description).empty());
  }
}

TEST_CASE("Other towers are left out, whatever their names and however the config nests", "[io]") {
  for (const std::string root : {"thinker.model", "language_model.model", "model.language_model"}) {
    Model model;
    model.add_block(root + ".layers.0").add("language_model.output.weight", {256, 64}).add("mlp1.1.weight", {64, 512});
    model.add_block("thinker.audio_tower.layers.0").add_block("talker.model.layers.0").add("bridge.weight", {64, 48});
    model.add("eyes.blocks.0.fc1.weight", {4000, 48}).add("thinker.visual.blocks.0.mlp.up_proj.weight", {96, 48});
    for (const char* nesting : {R"({{"thinker_config": {{"text_config": {}}}}})", R"({{"llm_config": {}}})"}) {
      const ModelDescription description = model.describe(fmt::format(fmt::runtime(nesting), config("novel", 1)));
      CHECK(shapes_in(description) == kOneBlock);
      CHECK(description.left_out.size() == 19);
      CHECK(left_out_of(description).empty());
    }
  }
}

TEST_CASE("A mixer after the blocks counts, and gains by head leave no doubt", "[io]") {
  Model model;
  model.add_block("model.layers.0").add("model.hyper_connection_mixer.input_mix_weight_up.weight", {256, 8});
  model.add("model.layers.0.mamba.D", {2, 64}).add("model.layers.0.self_attn.norm.scale", {4, 16});
  const ModelDescription description = model.describe(config("novel", 1));
  CHECK(shapes_in(description) == "8x256*1 " + std::string(kOneBlock));
  CHECK(left_out_of(description, "not the weights").size() == 2);
  CHECK(left_out_of(description).empty());
}

TEST_CASE("A quantized model keeps its unquantized layers, and may nest its settings", "[io]") {
  const test::SampleLayer down = {.k = 96, .n = 64, .group = 32};
  Model model;
  model.add_block("model.layers.0")
      .add_block("model.layers.1")
      .file.tensors.erase("model.layers.1.mlp.down_proj.weight");
  model.file.add_layer("model.layers.1.mlp.down_proj", Packing::awq, down);
  const std::string settings = "\"quantization_config\": " + test::quantization_json(Packing::awq, down);
  const ModelDescription description =
      model.describe(fmt::format(R"({{"llm_config": {}}})", config("llama", 2, settings)));
  CHECK(shapes_in(description) == "96x64*2 64x96*4 64x32*4 64x64*4");
  CHECK(description.layers.front().scheme.text() == "unquantized");
  CHECK(description.layers.back().scheme.text() == "awq int4 group:32 zeros:integer");
  CHECK(left_out_of(description).empty());
}

TEST_CASE("Quantized layers that are left out can be read, and a damaged one harms no other", "[io]") {
  const test::SampleLayer layer = {.k = 64, .n = 96, .group = 32};
  Model model;
  model.add_block("model.layers.0")
      .add("model.embed_tokens.weight", {96, 64})
      .add("mtp.fc.qweight", {64, 12}, DType::i32);
  model.file.add_layer("lm_head", Packing::awq, layer);
  const std::string settings = "\"quantization_config\": " + test::quantization_json(Packing::awq, layer);
  CHECK(shapes_in(model.describe(config("llama", 1, settings))) == kOneBlock);
  const Checkpoint checkpoint(model.folder.path());
  CHECK((checkpoint.other_layers() ==
         std::map<std::string, std::string>{{"lm_head", "lm_head.qweight"}, {"mtp.fc", "mtp.fc.qweight"}}));
  const LayerWeights head = checkpoint.read(checkpoint.other_layer("lm_head.qweight"), DType::f16);
  CHECK((head.stored.codes.rows == 96 && head.stored.paired_inputs == 64 && head.stored.format.group == 32));
  CHECK_REJECTED(checkpoint.other_layer("mtp.fc.qweight"), "mtp.fc");
}

TEST_CASE("A pattern that only Python reads matters only where the tensors leave a choice", "[io]") {
  Model model;
  model.add("model.layers.0.mlp.down_proj.weight", {64, 96}, DType::e4m3);
  model.add("model.layers.0.mlp.down_proj.weight_scale", {64, 1});
  const auto scheme_with = [&](std::string_view target, std::string_view other_target) {
    constexpr std::string_view kFp8 = R"({"num_bits": 8, "type": "float", "strategy": "channel", "dynamic": true})";
    const std::string settings = fmt::format(R"("quantization_config": {{"quant_method": "compressed-tensors",
        "format": "float-quantized", "ignore": ["re:.*(?<!shared).gate$"], "config_groups": {{
        "a": {{"targets": ["{1}"], "weights": {0}}}, "b": {{"targets": ["{2}"], "weights": {0},
        "input_activations": {{"num_bits": 8, "type": "float", "strategy": "token", "dynamic": true}}}}}}}})",
                                             kFp8, target, other_target);
    return model.describe(config("llama", 1, settings)).layers.at(0).scheme;
  };
  CHECK(scheme_with("Linear", "re:.*down_proj").inputs.bits == 8);
  CHECK(scheme_with("re:.*up_proj", "re:.*(?<!up)_proj").inputs.bits == 8);
  CHECK(scheme_with("model.layers.0.mlp.down_proj", "re:.*(?<!up)_proj").inputs.bits == 0);
  CHECK_REJECTED(scheme_with("Linear", "re:.*(?<!up)_proj"), "depends on");
}

TEST_CASE("A converted model's folder is named as such, even if some layers stayed", "[io]") {
  Model model;
  model.add_attention("model.layers.0").add("model.layers.0.mlp.up_proj.nibblebench_scheme", {9}, DType::u8);
  CHECK_REJECTED(model.describe(config("llama", 1)), "only nb.torch.from_pretrained loads");
}

TEST_CASE("Experts are routed, whether each has its modules or they are stacked either way", "[io]") {
  const std::string experts = R"("num_local_experts": 4, "num_experts_per_tok": 2, "head_dim": 16)";
  const auto describe = [&](const char* type, const std::string& up, const Shape& up_shape, const std::string& down,
                            const Shape& down_shape) {
    Model model;
    model.add_attention("model.layers.0").add("model.layers.0.mlp.router.weight", {4, 64});
    model.add("model.layers.0." + up, up_shape).add("model.layers.0." + down, down_shape);
    const ModelDescription description = model.describe(config(type, 1, experts));
    CHECK(left_out_of(description, "router").size() == 1);
    CHECK(left_out_of(description).empty());
    return shapes_in(description);
  };
  CHECK(describe("granitemoe", "block_sparse_moe.input_linear.weight", {4, 192, 64},
                 "block_sparse_moe.output_linear.weight", {4, 64, 96}) == "64x192*4/2:4 96x64*4/2:4 64x32*2 64x64*2");
  CHECK(describe("gpt_oss", "mlp.experts.gate_up_proj", {4, 64, 192}, "mlp.experts.down_proj", {4, 96, 64}) ==
        "96x64*4/2:4 64x192*4/2:4 64x32*2 64x64*2");

  Model model;
  model.add_attention("model.layers.0");
  for (int expert = 0; expert < 3; ++expert) model.add_mlp(fmt::format("model.layers.0.mlp.experts.{}", expert));
  for (const char* type : {"mixtral", "novel"})
    CHECK_FALSE(left_out_of(model.describe(config(type, 1, experts))).empty());
  model.add_mlp("model.layers.0.mlp.experts.3").add_mlp("model.layers.0.mlp.shared_experts");
  CHECK(shapes_in(model.describe(config("novel", 1, experts))) ==
        "96x64*4/2:4 64x96*8/2:4 96x64*1 64x96*2 64x32*2 64x64*2");
}

TEST_CASE("Blocks and layers that a checkpoint lacks are named, for any type", "[io]") {
  Model model;
  model.add_block("model.layers.0").add_block("model.layers.2").file.tensors.erase("model.layers.2.mlp.up_proj.weight");
  for (const char* type : {"llama", "novel"}) {
    Names lacking = left_out_of(model.describe(config(type, 4)));
    std::ranges::sort(lacking);
    CHECK(lacking == Names{"model.layers.1", "model.layers.2.mlp.up_proj", "model.layers.3"});
  }
  Model fused;
  fused.add("model.layers.0.self_attn.W_pack.weight", {128, 64})
      .add("model.layers.0.self_attn.wo.weight", {64, 64})
      .add_mlp("model.layers.0.ffn");
  CHECK(left_out_of(fused.describe(config("llama", 1))).empty());
  CHECK(left_out_of(fused.add("model.layers.0.mixing", {64, 64}).describe(config("llama", 1))) ==
        Names{"model.layers.0.mixing"});
}

TEST_CASE("An index may list a head that is not there, and what it omits is missing", "[io]") {
  Model model;
  model.add_block("model.layers.0").add_block("model.layers.1").file.save(model.folder / "a.safetensors");
  std::string index = R"({"weight_map": {"lm_head.weight": "a.safetensors")";
  for (const auto& [name, tensor] : std::exchange(model.file, {}).tensors) {
    if (name.starts_with("model.layers.0")) index += fmt::format(R"(, "{}": "a.safetensors")", name);
  }
  model.folder.write("model.safetensors.index.json", index + "}}");
  const ModelDescription description = model.describe(config("llama", 2));
  CHECK(shapes_in(description) == kOneBlock);
  CHECK(left_out_of(description) == Names{"model.layers.1"});
}

TEST_CASE("Layers in schemes that do not run have their shapes", "[io]") {
  const auto first = [](const std::string& tensor, const Shape& shape, DType dtype, std::string_view settings) {
    const ModelDescription description =
        Model()
            .add("model.layers.0.mlp." + tensor, shape, dtype)
            .describe(config("novel", 1, fmt::format(R"("quantization_config": {{"quant_method": {}}})", settings)));
    CHECK((description.layers.at(0).scheme.refusal() || description.layers.at(0).routing.routed()));
    return shapes_in(description);
  };
  CHECK(first("up_proj.weight", {96, 64}, DType::e4m3, R"("fp8", "weight_block_size": [8, 8])") == "64x96*1");
  CHECK(first("up_proj.weight", {96, 32}, DType::u8,
              R"("compressed-tensors", "format": "nvfp4-pack-quantized", "config_groups":
 {"a": {"weights": {"num_bits": 4, "type": "float", "group_size": 8}}})") == "64x96*1");
  CHECK(first("up_proj.qweight", {4, 96}, DType::i32, R"("gptq", "bits": 2, "group_size": 32)") == "64x96*1");
  CHECK(first("experts.gate_up_proj_blocks", {4, 192, 2, 16}, DType::u8, R"("mxfp4")") == "64x192*4/0:4");
  CHECK_REJECTED(first("up_proj.weight", {96, 64}, DType::i8, R"("fp8")"), "no quantization_config describes");
}

TEST_CASE("Ranks share fused, hybrid and latent layers as vLLM does", "[io]") {
  const auto part = [](const std::string& name, const Shape& shape, const std::string& keys, std::int64_t ranks = 2) {
    return shapes_in(Model().add(fmt::format("model.layers.5.{}.weight", name), shape).describe(keys, ranks));
  };
  const std::string novel = config("novel", 6);
  for (const char* name : {"wqkv", "W_pack", "Wqkv", "query_key_value"})
    CHECK(part(name, {128, 64}, novel) == "64x64*1");
  CHECK(part("attention.wqkv", {128, 64}, novel, 4) == "64x48*1");
  CHECK(part("attention.wo", {64, 64}, novel) == "32x64*1");
  CHECK(part("feed_forward.w3", {96, 64}, novel) == "64x48*1");
  CHECK(part("feed_forward.w2", {64, 96}, novel) == "48x64*1");
  CHECK(part("self_attn.indexer.wk", {128, 64}, novel) == "64x128*1");
  CHECK(part("linear_attn.in_proj_qkv", {128, 64}, config("qwen3_5_text", 6)) == "64x64*1");
  CHECK(part("mamba.in_proj", {78, 64}, config("novel", 6, R"("mamba_n_groups": 1, "mamba_d_state": 5)")) == "64x44*1");
  CHECK(part("self_attn.q_b_proj", {320, 32},
             R"({"model_type": "glm4_moe_lite", "hidden_size": 64, "num_attention_heads": 20})") == "32x160*1");
  CHECK(part("self_attn.k_proj", {64, 64},
             R"({"model_type": "gemma4_text", "hidden_size": 64, "num_attention_heads": 16,
      "num_key_value_heads": 8, "head_dim": 16, "num_global_key_value_heads": 2, "global_head_dim": 32})",
             4) == "64x32*1");
}

}  // namespace
}  // namespace nibblebench::io
