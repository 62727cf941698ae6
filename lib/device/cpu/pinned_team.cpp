#include "nibblebench/device/cpu/pinned_team.hpp"

#include <omp.h>

namespace nibblebench {
namespace {

cpu_set_t nth_processor(const cpu_set_t& allowed, int n) {
  cpu_set_t one{};
  for (int processor = 0; processor < CPU_SETSIZE; ++processor) {
    if (CPU_ISSET(processor, &allowed) && n-- == 0) CPU_SET(processor, &one);
  }
  return one;
}

}  // namespace

PinnedTeam::PinnedTeam(int threads) {
  if (omp_get_proc_bind() != omp_proc_bind_false || sched_getaffinity(0, sizeof allowed_, &allowed_) != 0) return;
  if (CPU_COUNT(&allowed_) != threads) return;
  pinned_threads_ = threads;
#pragma omp parallel num_threads(threads)
  {
    const cpu_set_t own = nth_processor(allowed_, omp_get_thread_num());
    sched_setaffinity(0, sizeof own, &own);
  }
}

PinnedTeam::~PinnedTeam() {
  if (pinned_threads_ == 0) return;
#pragma omp parallel num_threads(pinned_threads_)
  sched_setaffinity(0, sizeof allowed_, &allowed_);
}

}  // namespace nibblebench
