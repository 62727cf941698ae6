#include "support/workspace.hpp"

#include <catch2/catch_test_macros.hpp>
#include <map>
#include <nlohmann/json.hpp>

namespace nibblebench::test {

Finished Workspace::succeed(const Strings& flags) const {
  Finished run = run_nibblebench(folder_, flags);
  INFO(run.err);
  REQUIRE(run.status == 0);
  return run;
}

Strings Workspace::list(Strings flags) const {
  flags.insert(flags.end(), {"--device=cpu", "--benchmark_list_tests"});
  Strings rows = succeed(flags).out_lines();
  for (std::string& row : rows) row.erase(row.find("/cache:"));
  return rows;
}

std::set<std::string> Workspace::families(const Strings& flags) const {
  std::set<std::string> names;
  for (const std::string& row : list(flags)) names.insert(row.substr(0, row.find('/')));
  return names;
}

std::string Workspace::refusal(Strings flags) const {
  flags.emplace_back("--device=cpu");
  const Finished run = run_nibblebench(folder_, flags);
  CHECK(run.status == 2);
  CHECK(run.out.empty());
  CHECK_FALSE(std::filesystem::exists(folder_ / "results"));
  return run.err;
}

std::vector<SavedRow> Workspace::run(const Device& device, Strings flags) const {
  flags.insert(flags.end(), {"--device=" + std::string(name_of(device.info().kind)), "--cache=hot",
                             "--benchmark_min_time=2x", "--benchmark_format=json", "--save-outputs=saved/here"});
  const nlohmann::json results = nlohmann::json::parse(succeed(flags).out);
  std::map<std::string, io::SafetensorsFile> files;
  for (const auto& entry : std::filesystem::directory_iterator(folder_ / "saved/here")) {
    const io::SafetensorsFile file(entry.path());
    files.emplace(file.metadata().at("row"), file);
  }
  std::vector<SavedRow> rows;
  for (const nlohmann::json& row : results.at("benchmarks")) {
    const std::string name = row.at("name");
    rows.push_back({name, row.value("layer_count", 0.0), files.at(name)});
  }
  CHECK(rows.size() == files.size());
  return rows;
}

}  // namespace nibblebench::test
