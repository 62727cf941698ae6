#include "nibblebench/harness/tuner.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <iterator>
#include <ranges>

#include "nibblebench/core/errors.hpp"
#include "nibblebench/harness/experiment.hpp"

namespace nibblebench {
namespace {

constexpr int kBatches = 5;
constexpr std::size_t kChallengers = 2;
// Even where batches agree exactly, the same kernel differs by about this much from one allocation to the next.
constexpr double kLeastGain = 0.01;

struct Finalist {
  Candidate* candidate = nullptr;
  std::vector<Batch> batches;

  [[nodiscard]] double seconds() const { return median_seconds(batches); }
  [[nodiscard]] double noise() const { return noise_of(batches).value_or(0); }
};

class Search {
 public:
  Search(Device& device, const WorkloadMaker& make_workload, double budget_seconds)
      : device_(&device), make_workload_(&make_workload), method_{.batch_seconds = budget_seconds / kBatches} {}

  /// The variant's own choice, and then each of the other configs.
  [[nodiscard]] std::vector<Candidate> screen(std::span<const Config> configs) const {
    std::vector<Candidate> candidates(1);
    attempt(candidates[0], [&](const Workload& workload) {
      if (std::ranges::count(configs, workload.label) > 0) candidates[0].config = workload.label;
      candidates[0].seconds = median_seconds(time_checked(workload));
    });
    for (const Config& config : configs) {
      if (std::ranges::count(candidates, config, &Candidate::config) > 0) continue;
      Candidate& candidate = candidates.emplace_back(Candidate{.config = config});
      attempt(candidate, [&](const Workload& workload) { candidate.seconds = median_seconds(time_checked(workload)); });
    }
    return candidates;
  }

  /// The least of many noisy times flatters its owner, so the decision rests on new ones. The finalists run there and
  /// back, so that drift cancels. Removes any that fails.
  void race(std::vector<Finalist>& finalists) const {
    const auto run = [&](Finalist& finalist) {
      attempt(*finalist.candidate, [&](const Workload& workload) {
        std::ranges::copy(time_checked(workload), std::back_inserter(finalist.batches));
      });
    };
    std::ranges::for_each(finalists, run);
    std::ranges::for_each(finalists | std::views::reverse, run);
    std::erase_if(finalists, [](const Finalist& finalist) { return !finalist.candidate->failure.empty(); });
    for (const Finalist& finalist : finalists) finalist.candidate->final_seconds = finalist.seconds();
  }

 private:
  /// Hands the candidate's workload to `use`, and drops the candidate if anything goes wrong.
  void attempt(Candidate& candidate, const std::function<void(const Workload&)>& use) const {
    try {
      use((*make_workload_)(candidate.config));
    } catch (const std::runtime_error& error) {
      candidate.failure = error.what();
      if (still_answers(*device_)) return;
      // The candidates after this one must not take the blame.
      throw DeviceError(fmt::format("the device was lost at config '{}': {}", candidate.config, candidate.failure));
    }
  }

  [[nodiscard]] std::vector<Batch> time_checked(const Workload& workload) const {
    Experiment experiment(*device_, workload, method_);
    std::vector<Batch> batches = experiment.timer().run(experiment.timer().launches_for(0));
    experiment.recheck();
    return batches;
  }

  Device* device_;
  const WorkloadMaker* make_workload_;
  Method method_;
};

/// The variant's own choice, unless it was dropped, and then the fastest of those that seemed to beat it.
std::vector<Finalist> pick_finalists(std::vector<Candidate>& candidates) {
  const Candidate& own = candidates.front();
  std::vector<Finalist> finalists;
  for (Candidate& other : candidates | std::views::drop(1)) {
    const bool seems_better = !own.failure.empty() || other.seconds < own.seconds * (1 - kLeastGain);
    if (other.failure.empty() && seems_better) finalists.push_back({&other});
  }
  std::ranges::stable_sort(finalists, {}, [](const Finalist& finalist) { return finalist.candidate->seconds; });
  finalists.resize(std::min(finalists.size(), kChallengers));
  if (own.failure.empty()) finalists.insert(finalists.begin(), {&candidates.front()});
  return finalists;
}

const Finalist& winner_of(const std::vector<Finalist>& finalists, const Candidate& own) {
  const Finalist& first = finalists.front();
  if (finalists.size() == 1) return first;
  const Finalist& fastest = *std::ranges::min_element(finalists, {}, &Finalist::seconds);
  const double margin = std::max({kLeastGain, first.noise(), fastest.noise()});
  return first.candidate == &own && fastest.seconds() >= first.seconds() * (1 - margin) ? first : fastest;
}

}  // namespace

Tuning tune(Device& device, std::span<const Config> configs, const WorkloadMaker& make_workload,
            double budget_seconds) {
  if (!std::isfinite(budget_seconds) || budget_seconds <= 0) {
    throw InputError(fmt::format("a tuning budget must be a positive number of seconds, not {}", budget_seconds));
  }
  const Search search(device, make_workload, budget_seconds);
  Tuning tuning{.candidates = search.screen(configs)};
  while (!tuning.choice) {  // more than once only if every finalist fails
    std::vector<Finalist> finalists = pick_finalists(tuning.candidates);
    if (finalists.empty()) break;
    if (finalists.size() > 1) search.race(finalists);
    if (!finalists.empty()) tuning.choice = winner_of(finalists, tuning.candidates.front()).candidate->config;
  }
  return tuning;
}

}  // namespace nibblebench
