#pragma once

#include <sched.h>

namespace nibblebench {

/// Keeps each OpenMP thread on its own processor while it lives. Two threads that share one spin through each other's
/// time slices at every barrier, which turns microseconds into milliseconds.
///
/// It leaves alone a team that the user has bound, and one that does not fill the processors, as other runs may be
/// using the rest.
class PinnedTeam {
 public:
  explicit PinnedTeam(int threads);
  PinnedTeam(const PinnedTeam&) = delete;
  PinnedTeam& operator=(const PinnedTeam&) = delete;
  ~PinnedTeam();

 private:
  cpu_set_t allowed_{};
  int pinned_threads_ = 0;
};

}  // namespace nibblebench
