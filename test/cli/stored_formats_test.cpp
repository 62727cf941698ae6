// FP8, FP4 and 8-bit checkpoints, from their files to the program's outputs.
#include <fmt/format.h>

#include <algorithm>
#include <catch2/matchers/catch_matchers_string.hpp>
#include <cmath>

#include "support/checkpoints.hpp"
#include "support/devices.hpp"
#include "support/tensors.hpp"
#include "support/test_data.hpp"
#include "support/workspace.hpp"

namespace nibblebench::test {
namespace {

using Catch::Matchers::ContainsSubstring;

const std::string kDown = "model.layers.0.mlp.down_proj";

Tensor bytes(DType dtype, std::int64_t rows, std::int64_t cols, std::uint8_t value) {
  Tensor tensor = host_tensor(dtype, rows, cols);
  cpu().fill_bytes(tensor, value);
  return tensor;
}

Tensor floats(std::int64_t rows, std::int64_t cols, float first) {
  return tabulate(cpu(), DType::f32, rows, cols,
                  [&](auto row, auto col) { return first * static_cast<float>(1 + row + 2 * col); });
}

/// A folder "m" with these tensors of one layer.
void write_model(const Workspace& here, std::string_view quantization, const NamedTensors& tensors) {
  here.folder().write("m/config.json", fmt::format(R"({{"quantization_config": {}}})", quantization));
  SampleFile file;
  for (const auto& [suffix, tensor] : tensors) file.tensors[suffix.starts_with('.') ? kDown + suffix : suffix] = tensor;
  file.save(here.folder() / "m/model.safetensors");
}

SavedRow run_layer(const Workspace& here, const Device& device, const std::string& flag = "--tokens=3") {
  std::vector<SavedRow> rows = here.run(device, {"--model=m", flag, "--benchmark_filter=^linear"});
  REQUIRE(rows.size() == 1);
  return std::move(rows.front());
}

constexpr std::string_view kBlockFp8 =
    R"({"quant_method": "fp8", "weight_block_size": [128, 128], "scale_fmt": "ue8m0"})";
constexpr std::string_view kNvfp4 = R"({"quant_method": "modelopt", "quant_algo": "NVFP4"})";

std::string compressed(std::string_view weights, std::string_view inputs) {
  return fmt::format(R"({{"quant_method": "compressed-tensors", "format": "int-quantized", "config_groups":
      {{"a": {{"weights": {{{}}}, "input_activations": {{{}}}}}}}}})",
                     weights, inputs);
}

}  // namespace

DEVICE_TEST_CASE("the quantizers' own FP8, FP4 and 8-bit checkpoints give their weights and outputs", "[cli][io]") {
  for (const auto& [name, row] : std::vector<std::pair<std::string, std::string>>{{"ct_nvfp4", "nvfp4wo"},
                                                                                  {"ct_mxfp4", "mxfp4wo"},
                                                                                  {"ct_w8a16", "uintx-8-128"},
                                                                                  {"ct_fp8_channel", "float8dq-row"},
                                                                                  {"ct_fp8_static", "float8dq-tensor"},
                                                                                  {"ct_fp8_block", "float8dq-block"},
                                                                                  {"ct_w8a8", "int8dq"},
                                                                                  {"fp8_block", "float8dq-block"},
                                                                                  {"modelopt_nvfp4", "nvfp4wo"},
                                                                                  {"modelopt_fp8", "float8dq-tensor"},
                                                                                  {"gptq_8bit", "uintx-8-128"}}) {
    CAPTURE(name);
    const std::filesystem::path folder = test_data("vectors/" + name);
    const io::SafetensorsFile expected(folder / "expected.safetensors");
    const std::string model = "--model=" + folder.string();
    const Workspace here;
    const std::vector<SavedRow> rows =
        here.run(device, {model, "--input=" + expected.path().string(), "--benchmark_filter=^linear"});
    REQUIRE(rows.size() == 1);
    CHECK_THAT(rows[0].name, ContainsSubstring("/" + row + "/") && ContainsSubstring("/weights:"));
    const Tensor y = expected.tensor(expected.contains("y_exact_a8") ? "y_exact_a8" : "y_exact");
    CHECK(worst_share_of_row(values_of(cpu(), rows[0].file.tensor("y")), y) <= 1e-2);

    // In the checkpoint's own type, no scale is rounded. Both devices read the same weights.
    if (device.info().kind == DeviceKind::cuda) continue;
    const Workspace other;
    const SavedRow own = std::move(other.run(device, {model, "--tokens=1", "--benchmark_filter=^linear"}).at(0));
    CHECK((values_of(cpu(), own.file.tensor("w_dequant")) == values_of(cpu(), expected.tensor("weight"))));
  }
}

DEVICE_TEST_CASE("block FP8 runs with partial blocks, and scales in E8M0", "[cli][io]") {
  for (const bool e8m0 : {false, true}) {
    const Workspace here;
    write_model(here, kBlockFp8,
                {{".weight", bytes(DType::e4m3, 144, 300, 0x38)},
                 {".weight_scale_inv", e8m0 ? bytes(DType::u8, 2, 3, 124) : floats(2, 3, 0.125F)}});
    const Tensor w = run_layer(here, device).file.tensor("w_dequant");
    CHECK(load(w, 127, 127) == 0.125F);
    CHECK(load(w, 143, 299) == (e8m0 ? 0.125F : 0.75F));
  }
}

DEVICE_TEST_CASE("static activations take the checkpoint's scale and zero", "[cli][io]") {
  const Workspace here;
  write_model(here,
              compressed(R"("num_bits": 8, "strategy": "tensor")",
                         R"("num_bits": 8, "strategy": "tensor", "symmetric": false)"),
              {{".weight", bytes(DType::i8, 8, 64, 0xfd)},
               {".weight_scale", floats(1, 1, 0.5F)},
               {".input_scale", floats(1, 1, 0.25F)},
               {".input_zero_point", bytes(DType::i8, 1, 1, 125)}});
  const SavedRow row = run_layer(here, device);
  const std::vector<float> x = values_of(cpu(), row.file.tensor("x_dequant"));
  CHECK(load(row.file.tensor("w_dequant"), 7, 63) == -1.5F);
  CHECK(std::ranges::max(x) == 0.5F);  // two steps from the zero to the highest code
  CHECK(std::ranges::all_of(x, [](float value) { return std::fmod(value, 0.25F) == 0; }));
}

DEVICE_TEST_CASE("static FP8 takes its scales under transformers' names too", "[cli][io]") {
  const Workspace here;
  write_model(here, R"({"quant_method": "fp8", "activation_scheme": "static", "weight_block_size": null})",
              {{".weight", bytes(DType::e4m3, 8, 64, 0x38)},
               {".weight_scale_inv", floats(1, 1, 0.5F)},
               {".activation_scale", floats(1, 1, 1.0F / 1024)}});
  const SavedRow row = run_layer(here, device);
  CHECK(load(row.file.tensor("w_dequant"), 7, 63) == 0.5F);
  CHECK(std::ranges::max(values_of(cpu(), row.file.tensor("x_dequant"))) == 448.0F / 1024);
}

TEST_CASE("a model that mixes formats has one total, and FP4 activations are said to be left out", "[cli][io]") {
  const Workspace here;
  const std::string up = "model.layers.0.mlp.up_proj";
  write_model(here, R"({"quant_method": "modelopt", "quant_algo": "MIXED_PRECISION", "quantized_layers":
      {"*.down_proj": {"quant_algo": "NVFP4"}, "*.up_proj": {"quant_algo": "FP8"}}})",
              {{".weight", bytes(DType::u8, 32, 32, 0x21)},
               {".weight_scale", bytes(DType::e4m3, 32, 4, 0x38)},
               {".weight_scale_2", floats(1, 1, 0.5F)},
               {up + ".weight", bytes(DType::e4m3, 64, 32, 0x38)},
               {up + ".weight_scale", floats(1, 1, 1)},
               {up + ".input_scale", floats(1, 1, 1)},
               {"model.layers.0.mlp.gate_proj.weight", floats(64, 32, 1e-3F)},
               {"model.layers.0.self_attn.qkv_proj.weight", floats(96, 32, 1e-3F)},
               {"model.layers.0.self_attn.o_proj.weight", floats(32, 32, 1e-3F)}});
  const Finished run = run_nibblebench(
      here.folder(), {"--model=m", "--device=cpu", "--tokens=1", "--benchmark_min_time=1x", "--cache=hot"});
  CHECK(run.status == 0);
  CHECK_THAT(run.out + run.err, ContainsSubstring("FP4 activations need Blackwell") &&
                                    ContainsSubstring("as quantized") && !ContainsSubstring("No total"));
}

TEST_CASE("tensors that contradict the config, and NaNs, are refused by name", "[cli][io]") {
  const NamedTensors nvfp4{{".weight", bytes(DType::u8, 32, 32, 0x21)},
                           {".weight_scale", bytes(DType::e4m3, 32, 4, 0x38)},
                           {".weight_scale_2", floats(1, 1, 0.5F)}};
  const NamedTensors fp8{{".weight", bytes(DType::e4m3, 144, 300, 0x38)}, {".weight_scale_inv", floats(2, 3, 1)}};
  const auto check = [](std::string_view config, NamedTensors tensors, const std::string& suffix, const Tensor& bad,
                        const char* cause) {
    const Workspace here;
    tensors[suffix] = bad;
    if (bad.empty()) tensors.erase(suffix);
    write_model(here, config, tensors);
    CHECK_THAT(here.refusal({"--model=m"}), ContainsSubstring(kDown + suffix) && ContainsSubstring(cause));
  };
  check(kNvfp4, nvfp4, ".weight_scale", bytes(DType::e4m3, 32, 4, 0x7f), "NaN");
  check(kNvfp4, nvfp4, ".weight_scale", bytes(DType::e4m3, 32, 2, 0x38), "shape");
  check(kNvfp4, nvfp4, ".weight_scale", bytes(DType::u8, 32, 4, 0x38), "F8_E4M3");
  check(kNvfp4, nvfp4, ".weight_scale_2", floats(1, 1, 0), "above zero");
  check(kNvfp4, nvfp4, ".weight_scale_2", {}, "");
  check(kBlockFp8, fp8, ".weight_scale_inv", floats(2, 3, NAN), "nan");
  check(kBlockFp8, fp8, ".weight_scale_inv", bytes(DType::u8, 2, 3, 255), "NaN");
  check(kBlockFp8, fp8, ".weight_scale_inv", floats(3, 2, 1), "shape");
  check(kBlockFp8, fp8, ".weight", bytes(DType::e4m3, 144, 300, 0xff), "NaN");
}

}  // namespace nibblebench::test
