#include "nibblebench/gbench/interrupt.hpp"

#include <atomic>
#include <csignal>
#include <cstdlib>
#include <ctime>

namespace nibblebench::gbench {
namespace {

std::atomic<int> first_signal;
std::atomic<std::time_t> first_signal_time;

void on_signal(int signal) {
  const std::time_t now = std::time(nullptr);
  if (first_signal == 0) {
    first_signal_time = now;
    first_signal = signal;
  } else if (now > first_signal_time + 1) {  // wrappers such as timeout deliver one request twice
    std::_Exit(128 + signal);
  }
}

}  // namespace

void catch_interrupts() {
  struct sigaction action{};
  action.sa_handler = on_signal;
  action.sa_flags = SA_RESTART;
  for (const int signal : {SIGINT, SIGTERM}) sigaction(signal, &action, nullptr);
}

int interrupting_signal() { return first_signal; }

}  // namespace nibblebench::gbench
