#pragma once

namespace nibblebench::gbench {

/// From now on Ctrl-C and SIGTERM only ask the run to stop. Another of them, seconds later, ends the process at once.
void catch_interrupts();

/// The signal that asked the run to stop, or 0.
int interrupting_signal();

}  // namespace nibblebench::gbench
