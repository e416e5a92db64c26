// Lets SIGINT end the process's waits for peers.
#pragma once

#include <chrono>

namespace tpo::runtime {

/// See tpo_end_waits_on_sigint. Throws `Error`.
void endWaitsOnInterrupt(int signals);

/// At the start of each call of the C API. A signal that comes after it counts for later waits.
void noteCall();

/// Whether a wait that began at `start` should give up. From any thread.
[[nodiscard]] bool isInterrupted(std::chrono::steady_clock::time_point start);

} // namespace tpo::runtime
