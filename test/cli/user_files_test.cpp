// --model with a path, --tp, --input and --save-outputs.
#include <fmt/format.h>

#include <algorithm>
#include <catch2/catch_test_macros.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>
#include <cmath>
#include <map>

#include "support/checkpoints.hpp"
#include "support/devices.hpp"
#include "support/tensors.hpp"
#include "support/workspace.hpp"

namespace nibblebench::test {
namespace {

namespace fs = std::filesystem;
using Catch::Matchers::ContainsSubstring;
using Names = std::set<std::string>;

constexpr std::string_view kTinyLlama = R"("model_type": "llama", "hidden_size": 128, "intermediate_size": 192,
    "num_attention_heads": 4, "num_key_value_heads": 2, "num_hidden_layers": 3)";
constexpr SampleLayer kWithBias = {.k = 128, .n = 64, .group = 32, .actorder = true, .bias = true};

void write_input(const Workspace& here, const NamedTensors& tensors,
                 const std::map<std::string, io::Shape>& shapes = {}) {
  io::write_safetensors(here.folder() / "in.safetensors", tensors, {}, shapes);
}

/// Three layers of one shape, of which the first has a bias, and one of another.
void write_checkpoint(const Workspace& here) {
  SampleLayer plain = kWithBias;
  plain.bias = false;
  SampleFile file;
  file.add_layer("a.k_proj", Packing::gptq_v1, kWithBias);
  file.add_layer("b.up_proj", Packing::gptq_v1, plain);
  file.add_layer("c.up_proj", Packing::gptq_v1, plain);
  file.add_layer("d.down_proj", Packing::gptq_v1, {.k = 64, .n = 128, .group = 32});
  file.save(here.folder() / "real/model.safetensors");
  here.folder().write("real/config.json", fmt::format(R"({{{}, "quantization_config": {}}})", kTinyLlama,
                                                      quantization_json(Packing::gptq_v1, kWithBias)));
}

Tensor sample(std::int64_t rows, std::int64_t cols, DType dtype = DType::f16) {
  return cpu().random(dtype, rows, cols, rows * 1000 + cols);
}

bool same(ConstView a, ConstView b) { return describe(a) == describe(b) && values_of(cpu(), a) == values_of(cpu(), b); }

bool has(const std::string& row, std::string_view pair) { return row.find(pair) != std::string::npos; }

/// Whether the file's y is the product of the inputs that it holds too.
bool holds_its_product(const io::SafetensorsFile& file) {
  const Tensor x = file.tensor("x");
  const Tensor w = file.tensor(file.contains("w") ? "w" : "w_dequant");
  const Tensor y = file.tensor("y");
  const Tensor bias = file.contains("bias") ? file.tensor("bias") : Tensor();
  bool close = y.rows == x.rows && y.cols == w.rows;
  for (std::int64_t i = 0; close && i < y.size(); ++i) {
    const std::int64_t m = i / y.cols;
    const std::int64_t n = i % y.cols;
    double sum = bias.empty() ? 0 : load(bias, 0, n);
    double magnitude = std::abs(sum);
    for (std::int64_t k = 0; k < x.cols; ++k) {
      sum += load(x, m, k) * load(w, n, k);
      magnitude += std::abs(load(x, m, k) * load(w, n, k));
    }
    close = std::abs(load(y, m, n) - sum) <= 2 * unit_roundoff(y.dtype) * magnitude;
  }
  return close;
}

}  // namespace

TEST_CASE("a config.json gives rows named after its folder, whole or for one rank", "[cli][io]") {
  const Workspace here;
  here.folder().write("tiny/config.json", fmt::format("{{{}}}", kTinyLlama));
  CHECK(here.list({"--tp=4", "--model=tiny/config.json", "--tokens=2", "--benchmark_filter=^w4a16"}) ==
        Strings{"w4a16/cpu/auto/model:tiny/m:2/k:128/n:96/dtype:f16/group:128/tp:4",
                "w4a16/cpu/auto/model:tiny/m:2/k:32/n:128/dtype:f16/group:128/tp:4",
                "w4a16/cpu/auto/model:tiny/m:2/k:48/n:128/dtype:f16/group:128/tp:4"});
  CHECK(here.list({"--model=tiny/config.json", "--model=./tiny/../tiny/config.json", "--tp=1"}) ==
        here.list({"--model=tiny/config.json"}));
  CHECK_THAT(here.refusal({"--model=tiny/config.json", "--tp=3"}), ContainsSubstring("--tp=3: the 4 attention heads"));
  CHECK_THAT(here.refusal({"--model=tiny"}), ContainsSubstring("name its config.json"));
  CHECK_THAT(here.refusal({"--model=absent/config.json"}), ContainsSubstring("'absent/config.json'"));
}

TEST_CASE("a vision_config adds its own patch embedding", "[cli][io]") {
  const Workspace here;
  here.folder().write("llava/config.json", R"({"model_type": "llava", "text_config": {},
      "vision_config": {"hidden_size": 1152, "image_size": 384, "patch_size": 14}})");
  CHECK(here.list({"--model=llava/config.json", "--model=Llama7B", "--tokens=1", "--benchmark_filter=op:patch"}) ==
        Strings{"dense/cpu/auto/model:llava/op:patch/batch:1/channels:3/image:384/patch:14/n:1152/dtype:f16"});
}

TEST_CASE("models of one name are told apart, and a link keeps its own folder's name", "[cli][io]") {
  const Workspace here;
  const fs::path blob = here.folder().write("blobs/0a1b", fmt::format("{{{}}}", kTinyLlama));
  fs::create_directory(here.folder() / "Llama7B");
  fs::create_symlink(blob, here.folder() / "Llama7B/config.json");
  CHECK(here.list({"--model=Llama7B/config.json", "--model=Llama7B", "--tokens=1",
                   "--benchmark_filter=^dense.*n:(256|12288)/"}) ==
        Strings{"dense/cpu/auto/model:Llama7B-2/m:1/k:128/n:256/dtype:f16",
                "dense/cpu/auto/model:Llama7B/m:1/k:4096/n:12288/dtype:f16"});
}

TEST_CASE("the catalogue's models are split by --tp", "[cli][io]") {
  const Workspace here;
  CHECK(here.list({"--model=Falcon180B", "--tp=8", "--tokens=1", "--benchmark_filter=^dense"}) ==
        Strings{"dense/cpu/auto/model:Falcon180B/m:1/k:14848/n:9408/dtype:f16/tp:8",
                "dense/cpu/auto/model:Falcon180B/m:1/k:9280/n:14848/dtype:f16/tp:8"});
  CHECK(here.families({"--tp=8"}) == Names{"dense", "w4a16"});
  CHECK_THAT(here.refusal({"--tp=0"}), ContainsSubstring("--tp cannot be '0'"));
  CHECK_THAT(here.refusal({"--tp=7"}), ContainsSubstring("--tp cannot be '7'"));
  CHECK_THAT(here.refusal({"--tp=2", "--shape=1x64x64"}), ContainsSubstring("without --model"));
}

TEST_CASE("a checkpoint's rows say how its layers are stored", "[cli][io]") {
  const Workspace here;
  write_checkpoint(here);
  CHECK(here.list({"--model=real/", "--tokens=1", "--group=64,128"}) ==
        Strings{"dense/cpu/auto/model:real/m:1/k:128/n:64/dtype:f16",
                "dense/cpu/auto/model:real/m:1/k:64/n:128/dtype:f16",
                "w4a16/cpu/auto/model:real/m:1/k:128/n:64/dtype:f16/group:32/weights:gptq/actorder:1/bias:1",
                "w4a16/cpu/auto/model:real/m:1/k:128/n:64/dtype:f16/group:32/weights:gptq/actorder:1",
                "w4a16/cpu/auto/model:real/m:1/k:64/n:128/dtype:f16/group:32/weights:gptq"});
  CHECK_THAT(here.refusal({"--model=real/model.safetensors"}), ContainsSubstring("give a checkpoint's folder"));
  write_input(here, {{"x", sample(3, 96)}});
  CHECK_THAT(here.refusal({"--model=real", "--input=in.safetensors"}), ContainsSubstring("fits none of its layers"));
  fs::resize_file(here.folder() / "real/model.safetensors", 4000);
  CHECK_THAT(here.refusal({"--model=real"}), ContainsSubstring("truncated"));
}

DEVICE_TEST_CASE("a checkpoint runs its real weights on the user's x", "[cli][io]") {
  const Workspace here;
  write_checkpoint(here);
  const Tensor x = sample(3, kWithBias.k);
  write_input(here, {{"x", x}, {"weight", sample(5, 7)}});
  const Tensor weights =
      tabulate(cpu(), DType::f16, kWithBias.n, kWithBias.k, [](auto n, auto k) { return kWithBias.weight(n, k); });
  std::set<double> counts;
  for (const SavedRow& row : here.run(device, {"--model=real", "--input=in.safetensors"})) {
    CAPTURE(row.name);
    const bool dense = row.name.starts_with("dense");
    const bool bias = has(row.name, "/bias:1");
    CHECK_THAT(row.name, ContainsSubstring("/m:3/k:128/n:64/") && ContainsSubstring("/data:file/"));
    CHECK(row.layer_count == (dense ? 3 : 2 - static_cast<int>(bias)));
    CHECK(same(row.file.tensor("x"), x));
    CHECK(same(row.file.tensor(dense ? "w" : "w_dequant"), weights));
    CHECK(holds_its_product(row.file));
    if (bias) CHECK(row.file.shape("bias") == io::Shape{kWithBias.n});
    counts.insert(row.layer_count);
  }
  CHECK(counts.size() == 3);
}

TEST_CASE("an unquantized checkpoint is quantized to the nearest codes", "[cli][io]") {
  const Workspace here;
  const std::string name(250, 'n');  // too long to stand whole in the names of the saved files
  const Tensor w = sample(24, 96, DType::bf16);
  SampleFile checkpoint{{{"layers.0.up_proj.weight", w}}};
  checkpoint.add_vector("layers.0.up_proj.bias", sample(1, 24, DType::bf16));
  checkpoint.save(here.folder() / (name + "/model.safetensors"));
  here.folder().write(name + "/config.json", "{}");
  const std::vector<SavedRow> rows = here.run(cpu(), {"--model=" + name, "--tokens=2", "--group=32"});
  REQUIRE(rows.size() == 2);
  CHECK(same(rows[0].file.tensor("w"), w));
  CHECK_THAT(rows[1].name, ContainsSubstring("/m:2/k:96/n:24/dtype:bf16/group:32/bias:1/cache:hot"));
  CHECK(holds_its_product(rows[1].file));
  const Tensor rounded = rows[1].file.tensor("w_dequant");
  float worst = 0;
  for (std::int64_t i = 0; i < w.size(); ++i) worst = std::max(worst, std::abs(load(w, 0, i) - load(rounded, 0, i)));
  CHECK(worst < 0.3F);  // half a step of a group that spans the whole bell curve, and bf16's rounding
}

TEST_CASE("the tensors of --input fix their own axes and keep the others", "[cli][io]") {
  const Workspace here;
  write_input(here, {{"x", sample(6, 64, DType::bf16)}, {"w", sample(8, 64, DType::bf16)}, {"other", sample(1, 1)}},
              {{"x", {2, 3, 64}}});
  CHECK(here.list({"--input=in.safetensors", "--group=32,64", "--tokens=6"}) ==
        Strings{"dense/cpu/auto/m:6/k:64/n:8/dtype:bf16/data:file",
                "w4a16/cpu/auto/m:6/k:64/n:8/dtype:bf16/group:32/data:file",
                "w4a16/cpu/auto/m:6/k:64/n:8/dtype:bf16/group:64/data:file"});
  CHECK(here.families({"--input=in.safetensors"}) == Names{"dense", "w4a16"});
  for (const auto& [flag, value] : std::map<std::string, std::string>{
           {"--tokens", "7"}, {"--dtype", "f16"}, {"--shape", "6x64x9"}, {"--model", "Llama7B"}}) {
    CHECK_THAT(here.refusal({"--input=in.safetensors", flag, value}),
               ContainsSubstring(fmt::format("{} cannot be '{}' beside --input", flag, value)));
  }
  write_input(here, {{"w", sample(8, 64, DType::f32)}});
  CHECK(here.list({"--input=in.safetensors", "--tokens=1,5"}) ==
        Strings{"dense/cpu/auto/m:1/k:64/n:8/dtype:f32/data:file", "dense/cpu/auto/m:5/k:64/n:8/dtype:f32/data:file"});
  write_input(here, {{"x", sample(2, 64)}});
  CHECK(here.list({"--input=in.safetensors", "--shape=2x64x16", "--benchmark_filter=^dense"}) ==
        Strings{"dense/cpu/auto/m:2/k:64/n:16/dtype:f16/data:file"});
}

TEST_CASE("the norm runs on a file's x, and with a residual only if it has one", "[cli][io]") {
  const Workspace here;
  write_input(here, {{"x", sample(3, 40)}});
  CHECK(here.list({"--input=in.safetensors", "--benchmark_filter=/auto/"}) ==
        Strings{"rmsnorm_quant/cpu/auto/tokens:3/hidden:40/dtype:f16/residual:0/quant:int8/data:file",
                "rmsnorm_quant/cpu/auto/tokens:3/hidden:40/dtype:f16/residual:0/quant:fp8/data:file"});
  write_input(here, {{"packed", sample(6, 5, DType::u8)}}, {{"packed", {2, 3, 5}}});
  CHECK(here.list({"--input=in.safetensors", "--benchmark_filter=/auto/bits:2"}) ==
        Strings{"unpack/cpu/auto/bits:2/rows:2/cols:15/data:file"});
  CHECK(here.families({"--input=in.safetensors"}) == Names{"unpack"});
}

DEVICE_TEST_CASE("every family saves the user's tensors beside its outputs", "[cli][io]") {
  const Workspace here;
  const NamedTensors given = {{"x", sample(1, 64)},
                              {"w", sample(8, 64)},
                              {"weight", cpu().random(DType::f16, 1, 64, 1)},
                              {"residual", cpu().random(DType::f16, 1, 64, 2)},
                              {"packed", sample(3, 5, DType::u8)}};
  write_input(here, given, {{"weight", {64}}});
  Names families;
  for (const SavedRow& row : here.run(device, {"--input=in.safetensors"})) {
    CAPTURE(row.name);
    const io::SafetensorsFile& file = row.file;
    families.insert(row.name.substr(0, row.name.find('/')));
    CHECK(file.contains(row.name.starts_with("unpack") ? "packed" : "x"));
    for (const auto& [name, tensor] : given) CHECK((!file.contains(name) || same(file.tensor(name), tensor)));
    if (row.name.starts_with("unpack")) {
      CHECK(describe(file.tensor("y")) == (has(row.name, "bits:2") ? "u8 [12, 5]" : "u8 [6, 5]"));
    } else if (row.name.starts_with("rmsnorm_quant")) {
      const bool fp8 = has(row.name, "quant:fp8");
      CHECK(file.dtype("q") == (fp8 ? DType::e4m3 : DType::i8));
      CHECK(file.shape("scale") == (fp8 && has(row.name, "unfused") ? io::Shape{1} : io::Shape{1, 1}));
      CHECK(file.shape("weight") == io::Shape{64});
      CHECK(file.contains("residual_out") == has(row.name, "residual:1"));
    } else {
      CHECK(holds_its_product(file));
    }
  }
  CHECK(families == Names{"dense", "rmsnorm_quant", "unpack", "w4a16"});
}

TEST_CASE("tensors that do not fit together are refused with the file, the tensor and the cause", "[cli][io]") {
  const Workspace here;
  const auto refuse = [&](const NamedTensors& tensors, const std::string& message) {
    write_input(here, tensors);
    CHECK_THAT(here.refusal({"--input=in.safetensors"}), ContainsSubstring("in.safetensors: " + message));
  };
  const Tensor x = sample(4, 64);
  refuse({{"x", x}, {"w", sample(8, 32)}}, R"(tensor "w" (F16 [8, 32]) must have the K (the last axis) of "x")");
  refuse({{"x", x}, {"weight", sample(1, 64, DType::f32)}}, R"(tensor "weight" (F32 [1, 64]) must have the dtype)");
  refuse({{"x", x}, {"weight", sample(8, 64)}}, R"(tensor "weight" (F16 [8, 64]) must be a vector)");
  refuse({{"x", x}, {"residual", sample(3, 64)}}, R"(tensor "residual" (F16 [3, 64]) must have the shape)");
  refuse({{"residual", x}}, R"(tensor "residual" (F16 [4, 64]) needs an "x")");
  refuse({{"x", sample(4, 64, DType::u8)}}, R"(tensor "x" (U8 [4, 64]) must be F16, BF16 or F32)");
  refuse({{"x", sample(0, 64)}}, R"(tensor "x" (F16 [0, 64]) has no elements)");
  refuse({{"packed", x}}, R"(tensor "packed" (F16 [4, 64]) must be U8)");
  refuse({{"hidden", x}}, "has no tensor named x, w, weight or packed");
  store(x, 2, 5, NAN);
  refuse({{"x", x}}, R"(tensor "x" (F16 [4, 64]) holds nan at [2, 5])");
}

TEST_CASE("a folder for outputs that cannot be made is refused", "[cli][io]") {
  const Workspace here;
  here.folder().write("taken", "a file");
  for (const std::string path : {"taken", "taken/below"}) {
    CHECK_THAT(here.refusal({"--shape=1x32x8", "--save-outputs=" + path}),
               ContainsSubstring(path + ": cannot be a folder for output"));
  }
}

}  // namespace nibblebench::test
