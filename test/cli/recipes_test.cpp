#include <algorithm>
#include <catch2/catch_test_macros.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>
#include <nlohmann/json.hpp>

#include "nibblebench/io/safetensors.hpp"
#include "support/devices.hpp"
#include "support/process.hpp"

namespace nibblebench::test {
namespace {

using Catch::Matchers::ContainsSubstring;

Finished list_recipes(Strings flags) {
  flags.insert(flags.end(), {"--device=cpu", "--benchmark_list_tests"});
  return run_nibblebench(TempFolder(), flags);
}

/// Such as "marlin/sparsity:none".
Strings pairs_of(const Finished& listing) {
  constexpr std::string_view kStart = "linear/cpu/";
  Strings pairs = listing.out_lines();
  for (std::string& row : pairs) row = row.substr(kStart.size(), row.find("/layer:") - kStart.size());
  return pairs;
}

}  // namespace

TEST_CASE("a recipe's row has its canonical name, and follows its baseline", "[cli][linear]") {
  CHECK(list_recipes({"--recipe=INT4WO-128", "--shape=16x256x64"}).out_lines() ==
        Strings{"linear/cpu/baseline/sparsity:none/layer:linear/m:16/k:256/n:64/dtype:bf16/cache:cold/manual_time",
                "linear/cpu/int4wo-128/sparsity:none/layer:linear/m:16/k:256/n:64/dtype:bf16/cache:cold/manual_time"});
  CHECK(list_recipes({"--sparsity=block", "--block-density=0.25", "--layer=ln_linear_sigmoid", "--model=Llama7B",
                      "--tp=2", "--tokens=3", "--dtype=f32", "--benchmark_filter=block.*n:6144"})
            .out_lines() == Strings{"linear/cpu/baseline/model:Llama7B/sparsity:block/layer:ln_linear_sigmoid/m:3/"
                                    "k:4096/n:6144/dtype:f32/tp:2/density:0.25/cache:cold/manual_time"});
  CHECK_THAT(list_recipes({"--shape=16x256x64"}).out, !ContainsSubstring("linear/"));
}

TEST_CASE("an MLP has a fused and an unfused row, of a shape or of a model's sizes", "[cli][linear][mlp]") {
  const std::string sizes = "/sparsity:none/layer:mlp/m:16/k:4096/n:14336/dtype:bf16/";
  const Strings rows{"linear/cpu/baseline" + sizes + "cache:cold/manual_time",
                     "linear/cpu/int4wo-128" + sizes + "cache:cold/manual_time",
                     "linear/cpu/baseline" + sizes + "fused:0/cache:cold/manual_time",
                     "linear/cpu/int4wo-128" + sizes + "fused:0/cache:cold/manual_time"};
  CHECK(list_recipes({"--layer=mlp", "--recipe=int4wo-128", "--shape=16x4096x14336"}).out_lines() == rows);
  CHECK(list_recipes({"--layer=mlp", "--recipe=int4wo-128", "--model=Llama3-8B", "--tokens=16"}).out_lines() == rows);
  for (const char* model : {"--model=Falcon180B", "--model=Mixtral-8x7B"}) {
    const Finished refused = list_recipes({"--layer=mlp", model});
    CHECK(refused.status == 2);
    CHECK_THAT(refused.err, ContainsSubstring("needs a gated MLP"));
  }
}

TEST_CASE("a pair that cannot run is listed with its reason, and never replaced", "[cli][linear]") {
  const Finished listing = list_recipes({"--recipe=marlin,marlin-qqq", "--sparsity=2:4", "--shape=1x128x8"});
  CHECK(listing.status == 0);
  CHECK(pairs_of(listing) == Strings{"baseline/sparsity:none", "marlin/sparsity:none", "marlin-qqq/sparsity:none",
                                     "marlin/sparsity:semi-sparse"});
  CHECK_THAT(listing.err, ContainsSubstring("marlin-qqq cannot run sparsity:semi-sparse"));
}

TEST_CASE("bad recipe flags are usage errors", "[cli][linear]") {
  const std::vector<std::pair<std::string, std::string>> mistakes{
      {"--recipe=fp6,Int8w0", "the nearest is int8wo"},
      {"--recipe=fp8", "are float8wo, float8dq-tensor, float8dq-row, float8dq-block\n"},
      {"--recipe=int4", "marlin-qqq, int4wo-32, int4wo-128"},
      {"--sparsity=semi", "semi-sparse"},
      {"--layer=attention", "ln_linear_sigmoid"},
      {"--block-density=nan", "at most 1"},
      {"--block-density=50%", "at most 1"}};
  for (const auto& [flag, advice] : mistakes) {
    const Finished run = list_recipes({flag});
    CHECK(run.status == 2);
    CHECK_THAT(run.err, ContainsSubstring(flag.substr(flag.find('=') + 1)) && ContainsSubstring(advice));
  }
}

TEST_CASE("recipes run on a user's tensors, with their accuracy and bytes", "[cli][linear]") {
  const TempFolder folder;
  io::write_safetensors(folder / "mine.safetensors",
                        {{"x", cpu().random(DType::f16, 3, 256, 1)}, {"w", cpu().random(DType::f16, 64, 256, 2)}});
  const Finished run =
      run_nibblebench(folder, {"--device=cpu", "--recipe=int8dq,uintx-2-64", "--input=mine.safetensors", "--cache=hot",
                               "--benchmark_min_time=2x", "--benchmark_out=out.json"});
  INFO(run.err);
  REQUIRE(run.status == 0);
  CHECK_THAT(run.out, ContainsSubstring("SQNR"));
  const auto rows = nlohmann::json::parse(contents_of(folder / "out.json")).at("benchmarks");
  REQUIRE(rows.size() == 3);
  CHECK_THAT(rows[1].at("name").get<std::string>(), ContainsSubstring("m:3/k:256/n:64/dtype:f16/data:file"));
  CHECK(rows[0].at("weight_bytes").get<double>() == 2 * 64 * 256);
  CHECK(rows[1].at("weight_bytes").get<double>() == 64 * (256 + 4));
  // About 6 dB a bit, less what the range's tails take.
  const std::vector<std::pair<double, double>> decibels{{65, 80}, {37, 45}, {5, 10}};
  for (std::size_t i = 0; i < rows.size(); ++i) {
    const double sqnr = rows[i].at("sqnr_db").get<double>();
    CHECK(sqnr == std::clamp(sqnr, decibels[i].first, decibels[i].second));
  }
}

}  // namespace nibblebench::test
