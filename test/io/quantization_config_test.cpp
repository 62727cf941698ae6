// The schemes that a config alone gives its layers.
#include <fmt/format.h>

#include <catch2/catch_test_macros.hpp>
#include <string>
#include <vector>

#include "nibblebench/io/model_config.hpp"
#include "support/input_errors.hpp"
#include "support/temp_folder.hpp"

namespace nibblebench::io {
namespace {

using Lines = std::vector<std::string>;

ModelDescription describe_with(std::string_view settings, std::string_view type = "llama",
                               std::string_view own_file = {}) {
  const test::TempFolder folder;
  if (!own_file.empty()) folder.write("hf_quant_config.json", own_file);
  return describe_config(ConfigSection(folder.write(
      "config.json", fmt::format(R"({{"model_type": "{}", "num_hidden_layers": 12, "quantization_config": {{{}}}}})",
                                 type, settings))));
}

/// Such as "o_proj*12 unquantized", for the layers whose scheme is not this one.
Lines exceptions(const ModelDescription& model, std::string_view usual) {
  Lines lines;
  for (const ModelLayer& layer : model.layers) {
    if (layer.scheme.text() == usual) continue;
    lines.push_back(
        fmt::format("{}*{} {}", layer.name.substr(layer.name.rfind('.') + 1), layer.count, layer.scheme.text()));
  }
  return lines;
}

std::string refusal_of(std::string_view settings) {
  return describe_with(settings).layers.front().scheme.refusal().value_or("");
}

constexpr std::string_view kAwq = R"("quant_method": "awq", "bits": 4, "group_size": -1)";
constexpr std::string_view kGptq = R"("quant_method": "gptq", "bits": 4, "group_size": 32)";
constexpr std::string_view kCt = R"("quant_method": "compressed-tensors", "format": "pack-quantized")";

std::string group(std::string_view target, int size) {
  return fmt::format(R"("g{0}": {{"targets": ["{1}"], "weights": {{"num_bits": 4, "group_size": {0}}}}})", size,
                     target);
}

TEST_CASE("AWQ's settings give its group and zeros, and skip layers by a part of their names", "[io]") {
  const auto with = [](std::string_view more) {
    return exceptions(describe_with(fmt::format("{}{}", kAwq, more)), "awq int4 group:-1 zeros:integer");
  };
  CHECK(with("").empty());
  CHECK(with(R"(, "modules_to_not_convert": ["self_attn"])") ==
        Lines{"qkv_proj*12 unquantized", "o_proj*12 unquantized"});
  CHECK(with(R"(, "modules_to_not_convert": ["model.language_model.layers.1.mlp.up_proj"])") ==
        Lines{"up_proj*1 unquantized"});
  CHECK(with(R"(, "zero_point": false)").at(0) == "qkv_proj*12 awq int4 group:-1 zeros:symmetric");
}

TEST_CASE("GPTQ's exclusions come first, and then its overrides in the file's order", "[io]") {
  const auto with = [](std::string_view more) {
    return exceptions(describe_with(fmt::format("{}, {}", kGptq, more)), "gptq int4 group:32 zeros:symmetric");
  };
  CHECK(with(R"("dynamic": {"+:.*lm_head": {"bits": 8}})").empty());
  CHECK(with(R"("dynamic": {"+:m.*1.mlp.down": {"sym": false}, "+:.*down": {"bits": 8}, "-:.*\\.11\\..*down": {}})") ==
        Lines{"down_proj*10 gptq int8 group:32 zeros:symmetric", "down_proj*1 gptq int4 group:32 zeros:integer",
              "down_proj*1 unquantized"});
  CHECK(
      with(
          R"("modules_in_block_to_quantize": [["q_proj", "k_proj", "v_proj"], ["mlp.gate_proj", "mlp.up_proj", "mlp.down_proj"]])") ==
      Lines{"o_proj*12 unquantized"});
  CHECK(with(R"("desc_act": true)").at(0).ends_with("actorder:1"));
}

TEST_CASE("In compressed-tensors a name wins over a pattern, and that over a class", "[io]") {
  const std::string settings =
      fmt::format(R"({}, "ignore": ["re:(?!.*mlp).*o_proj$"], "config_groups": {{{}, {}, {}}})", kCt,
                  group("Linear", 32), group("re:.*down_proj", 64), group("model.layers.1.mlp.down_proj", 128));
  CHECK(exceptions(describe_with(settings), "ct int4 group:32 zeros:symmetric") ==
        Lines{"o_proj*12 unquantized", "down_proj*11 ct int4 group:64 zeros:symmetric",
              "down_proj*1 ct int4 group:128 zeros:symmetric"});
  CHECK(exceptions(describe_with(fmt::format(R"({}, "config_groups": {{{}}})", kCt, group("Embedding", 32))),
                   "unquantized")
            .empty());
}

TEST_CASE("Schemes that do not run are described all the same", "[io]") {
  CHECK(exceptions(describe_with(R"("quant_method": "fp8", "weight_block_size": [128, 64],
      "modules_to_not_convert": ["gate", "model.layers.1", "model.layers.*.self_attn"])"),
                   "fp8 e4m3 block:128x64 activations:e4m3") ==
        Lines{"qkv_proj*12 unquantized", "o_proj*12 unquantized", "gate_up_proj*1 unquantized",
              "down_proj*1 unquantized"});
  CHECK(exceptions(describe_with(R"("quant_method": "mxfp4")", "gpt_oss"), "unquantized") ==
        Lines{"gate_up_proj*1536 mxfp4 e2m1 group:32", "down_proj*1536 mxfp4 e2m1 group:32"});
  CHECK(exceptions(describe_with(
                       "", "llama",
                       R"({"quantization": {"quant_algo": "W4A16_NVFP4", "exclude_modules": ["*.3.self_attn.o*"]}})"),
                   "modelopt nvfp4 e2m1 group:16") == Lines{"o_proj*1 unquantized"});
  CHECK(exceptions(describe_with(R"("quant_method": "modelopt", "quant_algo": "MIXED_PRECISION",
      "quantized_layers": {"model.layers.2.mlp.down_proj": {"quant_algo": "FP8"}})"),
                   "unquantized") == Lines{"down_proj*1 modelopt fp8 e4m3 group:tensor activations:e4m3 static"});
  CHECK(exceptions(describe_with(R"("quant_method": "bitsandbytes")"), "bitsandbytes").empty());
  CHECK(refusal_of(R"("quant_method": "bitsandbytes")").find("\"bitsandbytes\"") != std::string::npos);
  CHECK(refusal_of(R"("quant_method": "fp8")").empty());
  CHECK(refusal_of(R"("quant_method": "fp8", "weight_block_size": [64, 64])")
            .starts_with("e4m3 weights in blocks of 64x64 do not run"));
  CHECK(refusal_of(R"("quant_method": "gptq", "bits": 3, "group_size": 128)").starts_with("int3 weights do not run"));
  CHECK(refusal_of(kAwq).empty());
}

TEST_CASE("auto-round's config names GPTQ's or AWQ's layout, and its exceptions", "[io]") {
  const auto with = [](std::string_view more) {
    return describe_with(fmt::format(R"("quant_method": "auto-round", "bits": 4, "group_size": 64, {})", more));
  };
  const auto scheme = [&](std::string_view packing) {
    return with(fmt::format(R"("packing_format": "{}")", packing)).layers.front().scheme;
  };
  CHECK(scheme("auto_round:auto_gptq").zeros_less_one);
  CHECK_FALSE(scheme("auto_round:gptqmodel").zeros_less_one);
  CHECK(scheme("auto_round:auto_awq").format == WeightFormat::awq);
  CHECK(scheme("auto_round:llm_compressor").refusal());
  CHECK(with(R"("data_type": "mx_fp")").layers.front().scheme.refusal());
  CHECK(exceptions(with(R"("extra_config": {"model.layers.2.mlp.down_proj": {"bits": 16}})"),
                   "gptq int4 group:64 zeros:symmetric") == Lines{"down_proj*1 unquantized"});
}

TEST_CASE("A transform runs only if it is merged into the weights", "[io]") {
  const auto at = [](std::string_view location) {
    return refusal_of(
        fmt::format(R"({}, "config_groups": {{{}}}, "transform_config": {{"config_groups": {{"v": {{"type": "hadamard",
        "apply": [{{"location": "weight_input"}}, {{"location": "{}"}}]}}}}}})",
                    kCt, group("Linear", 32), location));
  };
  CHECK(at("weight_output").empty());
  CHECK(at("input").starts_with("quantization_config.transform_config.config_groups.v.apply.1.location is \"input\""));
}

TEST_CASE("A pattern can be neither broken nor slow", "[io]") {
  const auto ignoring = [](std::string_view pattern) {
    return describe_with(fmt::format(R"({}, "ignore": ["re:{}"])", kAwq, pattern));
  };
  CHECK_REJECTED(ignoring("(a"), "no regular expression");
  CHECK_REJECTED(ignoring("((.*){90}){90}"), "would pass the limit");
  CHECK_REJECTED(ignoring(std::string(5000, 'a')), "the limit of 4096 bytes");
  CHECK(exceptions(ignoring("((.*)*)*!"), "awq int4 group:-1 zeros:integer").empty());
}

TEST_CASE("A pattern that only Python reads is refused where it could change a scheme", "[io]") {
  const auto with = [](std::string_view rules) {
    return describe_with(fmt::format(R"({}, "dynamic": {{{}}})", kGptq, rules));
  };
  const std::string usual = "gptq int4 group:32 zeros:symmetric";
  CHECK(exceptions(with(R"("+:.*(?<!o)_proj": {"bits": 4})"), usual).empty());
  CHECK_REJECTED(with(R"("+:.*(?<!o)_proj": {"bits": 8})"), "depends on");
  CHECK(exceptions(with(R"("-:\\Amodel.*o_proj\\Z": {})"), usual) == Lines{"o_proj*12 unquantized"});
}

TEST_CASE("A scheme that does not run is refused with its groups and blocks", "[io]") {
  const auto refusal = [](std::string_view weights, std::string_view inputs) {
    return refusal_of(fmt::format(R"({}, "config_groups": {{"a": {{"weights": {{{}}}, "input_activations":
        {{"num_bits": 8, "type": "float", "dynamic": true, {}}}}}}})",
                                  kCt, weights, inputs));
  };
  constexpr std::string_view kByToken = R"("strategy": "token")";
  CHECK(refusal(R"("num_bits": 8, "type": "float", "group_size": 32)", kByToken)
            .starts_with("e4m3 weights in groups of 32 do not run, only symmetric ones by tensor"));
  CHECK(refusal(R"("num_bits": 4, "group_size": 128)", kByToken) ==
        "int4 weights in groups of 128 do not run with e4m3 activations by token, only with unquantized ones");
  CHECK(refusal(R"("num_bits": 8, "type": "float", "strategy": "channel")", R"("strategy": "group", "group_size": 64)")
            .starts_with("e4m3 weights by channel do not run with e4m3 activations in groups of 64"));
  CHECK(refusal_of(R"("quant_method": "fp8", "activation_scheme": "static", "weight_block_size": [128, 128])")
            .starts_with("e4m3 weights in blocks of 128x128 do not run with static e4m3 activations by tensor"));
}

}  // namespace
}  // namespace nibblebench::io
