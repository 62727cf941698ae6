// Files as the first release wrote them, which every later one must read whole.
#include <algorithm>
#include <nlohmann/json.hpp>

#include "nibblebench/core/version.hpp"
#include "nibblebench/tuning/file.hpp"
#include "support/devices.hpp"
#include "support/input_errors.hpp"
#include "support/process.hpp"
#include "support/test_data.hpp"

namespace nibblebench::test {

using Json = nlohmann::json;

TEST_CASE("a tuning file of format 1 is read whole, and a save keeps all of it", "[tuning]") {
  const TempFolder folder;
  const auto file = folder.write("tuning.json", contents_of(checkout_data("data/format_1/tuning.json")));
  tuning::Choices expected;
  expected["0.1.0"]["AMD EPYC/threads:1"] = {{"dense/auto/m:4/k:256/n:128/dtype:f16", "stream/32"},
                                             {"w4a16/auto/m:4/k:256/n:128/dtype:f16/group:128", "stream/32"}};
  CHECK(tuning::read_choices(file) == expected);

  const auto add_one = [](tuning::Choices& choices) { choices["9.0.0"]["device"]["problem"] = "config"; };
  add_one(expected);
  tuning::update_choices(file, add_one);
  CHECK(tuning::read_choices(file) == expected);
}

TEST_CASE("the program takes the choices of format 1, and writes all that its results had", "[tuning][cli]") {
  // As though this version had tuned on this CPU.
  Json tuned = Json::parse(contents_of(checkout_data("data/format_1/tuning.json")));
  const Json configs = tuned.at("choices").at("0.1.0").at("AMD EPYC/threads:1");
  tuned["choices"][std::string(library_version())][cpu().info().name + "/threads:1"] = configs;
  const TempFolder folder;
  folder.write("tuning.json", tuned.dump());
  const Finished run = run_nibblebench(
      folder, {"--device=cpu", "--threads=1", "--shape=4x256x128", "--tuning-file=tuning.json",
               "--benchmark_filter=^(dense|w4a16|unpack)/cpu/auto|^rmsnorm_quant/cpu/auto.*residual:1/quant:int8",
               "--benchmark_min_time=1x", "--benchmark_format=json"});
  INFO(run.err);
  REQUIRE(run.status == 0);
  const Json now = Json::parse(run.out);
  const Json stored = Json::parse(contents_of(checkout_data("data/format_1/results.json")));

  for (const char* key : {"nibblebench_format", "threads"}) CHECK(now["context"].at(key) == stored["context"].at(key));
  for (const auto& [key, value] : stored["context"].items()) {
    if (key.starts_with("ceiling_") || key == "device_name") CHECK(now["context"].at(key).is_string());
  }
  for (const Json& old_row : stored["benchmarks"]) {
    if (old_row.at("run_type") != "iteration") continue;
    INFO(old_row.at("name"));
    const Json& rows = now["benchmarks"];
    const auto row = std::find_if(rows.begin(), rows.end(), [&](auto& r) { return r["name"] == old_row["name"]; });
    REQUIRE(row != rows.end());
    for (const auto& [key, value] : old_row.items()) {
      // One iteration has no noise, and only a config is sure to give a label.
      if (key != "noise" && key != "label") CHECK(row->contains(key));
    }
    if (old_row.value("label", "").starts_with("stream/32; tuned")) {
      CHECK_THAT(row->value("label", ""), Catch::Matchers::StartsWith("stream/32; tuned"));
    }
  }
}

}  // namespace nibblebench::test
