// The native half of scripts/fit-cost-model: it times the GEMM's tilings, and evaluates the model on such timings.
#include <fmt/format.h>
#include <fmt/ranges.h>

#include <array>
#include <bit>
#include <chrono>
#include <cmath>
#include <fstream>
#include <iostream>
#include <nlohmann/json.hpp>
#include <random>

#include "nibblebench/core/errors.hpp"
#include "nibblebench/gemm/cuda/packing.hpp"
#include "nibblebench/gemm/heuristics/choose.hpp"
#include "nibblebench/gemm/heuristics/cost_model.hpp"
#include "nibblebench/harness/ceilings.hpp"
#include "nibblebench/harness/timer.hpp"
#include "nibblebench/linear/backend.hpp"
#include "nibblebench/linear/family.hpp"

namespace nibblebench {

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(DeviceInfo, kind, name, processors, cache_bytes, compute_capability,
                                   shared_memory_bytes, memory_bytes_per_second, cluster_processors)

namespace {

using Json = nlohmann::json;
using Clock = std::chrono::steady_clock;

/// One for each kind of decoder, and more of the most used.
constexpr std::array kRecipes{
    "int4wo-128",   "int4wo-32",      "uintx-4-128", "int4wo-128-symm", "int8wo",     "mxfp4wo", "nvfp4wo",   "int8dq",
    "float8dq-row", "float8dq-block", "int4wo-128",  "float8dq-mxfp4w", "uintx-3-64", "fp6",     "marlin-qqq"};
constexpr std::size_t kTimedTilings = 12;

double seconds_since(Clock::time_point start) { return std::chrono::duration<double>(Clock::now() - start).count(); }

gemm::Task task_of(const DeviceInfo& info, const linear::Problem& problem) {
  const gemm::Layout layout = linear::layout_for(info, problem);
  return gemm::cuda::task_of(info, layout, gemm::cuda::packing_of(layout),
                             {problem.m, problem.activations().quantized()});
}

/// Sizes are spread evenly over their logarithms, and belong to no model.
linear::Problem draw_problem(std::size_t index) {
  std::mt19937_64 random(index);
  const auto between = [&](double least, double most, int multiple) {
    const double share = std::ldexp(static_cast<double>(random() >> 11), -53);
    return round_up(std::llround(least * std::pow(most / least, share)), multiple);
  };
  return {linear::parse_recipe(kRecipes.at(index % kRecipes.size())), between(1, 2500, 1), between(1500, 16000, 128),
          between(1500, 30000, 128)};
}

/// One line of JSON for the GPU, and then one for each problem.
void measure_for(double seconds) {
  const auto device = open_cuda();
  const DeviceInfo& info = device->info();
  if (!info.use_hopper()) throw InputError("the model is of Hopper's kernels, so it needs such a GPU");
  warm_up(*device);
  std::cout << Json(info) << '\n';
  const Clock::time_point start = Clock::now();
  for (std::size_t index = 0; seconds_since(start) < seconds; ++index) {
    const linear::Problem problem = draw_problem(index);
    const linear::Inputs inputs = make_inputs(*device, problem);
    Json times;
    // The model's favourites, and every second one after them.
    const std::vector<gemm::Tiling> ranked = ranked_tilings(task_of(info, problem), kTimedTilings * 3 / 2);
    for (std::size_t place = 0; place < ranked.size(); place += place < kTimedTilings / 2 ? 1 : 2) {
      const Config config = text_of(ranked[place]);
      const Workload workload = make_workload(*device, variants(problem.recipe).back(), problem, inputs, config);
      times[config] = std::round(measure(*device, workload, {}, 3) * 1e8) / 100;
    }
    std::cout << Json{{"recipe", problem.recipe.name},
                      {"shape", {problem.m, problem.k, problem.n}},
                      {"has_pass", problem.activations().quantized()},
                      {"us", times}}
              << '\n';
  }
}

using Timed = std::vector<std::pair<gemm::Task, gemm::Tiling>>;

/// The tasks refer to `info`, which this sets.
void read_timed(const std::string& path, DeviceInfo& info, Timed& timed) {
  std::ifstream file(path);
  std::string line;
  if (!std::getline(file, line)) throw InputError(fmt::format("cannot read {}", path));
  info = Json::parse(line).get<DeviceInfo>();
  while (std::getline(file, line)) {
    const Json entry = Json::parse(line);
    const auto [m, k, n] = entry.at("shape").get<std::array<std::int64_t, 3>>();
    const gemm::Task task = task_of(info, {linear::parse_recipe(entry.at("recipe").get<std::string>()), m, k, n});
    for (const auto& time : entry.at("us").items()) timed.emplace_back(task, choose_tiling(task, time.key()));
  }
}

/// For each line of constants on stdin, prints a line with the model's time for every timing in the files.
void predict(const std::vector<std::string>& paths) {
  std::vector<DeviceInfo> infos(paths.size());
  Timed timed;
  for (std::size_t i = 0; i < paths.size(); ++i) read_timed(paths[i], infos[i], timed);
  std::string line;
  using Values = std::array<double, sizeof(gemm::CostConstants) / sizeof(double)>;
  while (std::getline(std::cin, line)) {
    const auto constants = std::bit_cast<gemm::CostConstants>(Json::parse(line).get<Values>());
    Json times;
    for (const auto& [task, tiling] : timed) times.push_back(gemm::CostModel(task, constants).microseconds(tiling));
    std::cout << times << '\n' << std::flush;
  }
}

/// What a choice costs this host when no token count repeats, for the file's GPU.
void time_choices(const std::string& path) {
  std::string line;
  std::getline(std::ifstream(path), line);
  const auto info = Json::parse(line).get<DeviceInfo>();
  const linear::Problem problem{linear::parse_recipe("int4wo-128")};
  for (const auto& [first, last] : {std::pair{1, 16}, {17, 256}, {257, 4096}}) {
    int calls = 0;
    const Clock::time_point start = Clock::now();
    for (std::int64_t n = 2048; n <= 32768; n += 1024) {
      const gemm::Layout layout = gemm::layout_for(info, DType::f16, 4096, n, problem.recipe.weights);
      for (int m = first; m <= last; ++m, ++calls) choose(info, layout, {m});
    }
    fmt::print("{} to {} tokens: {:.1f} us a choice\n", first, last, seconds_since(start) / calls * 1e6);
  }
}

}  // namespace
}  // namespace nibblebench

int main(int argc, char** argv) try {
  const std::string command = argc >= 3 ? argv[1] : "";
  if (command == "measure") {
    nibblebench::measure_for(std::stod(argv[2]));
  } else if (command == "predict") {
    nibblebench::predict({argv + 2, argv + argc});
  } else if (command == "time-choices") {
    nibblebench::time_choices(argv[2]);
  } else {
    throw nibblebench::InputError("usage: cost_model measure SECONDS | predict FILE... | time-choices FILE");
  }
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 2;
}
