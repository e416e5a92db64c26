#pragma once

#include "transport/Transport.h"

namespace tpo::runtime {

/// Signals that announce rows; see `plan::findSignalsOfRows`. They lie in device memory, where they
/// are quick to wait for and kernels can poll them. They are counted apart from the other signals,
/// and their channel is the signalling lane.
class ReadyFlags {
public:
  /// Tells the host, once `lane` gets there, that the device is in a function that waits for them.
  virtual void enter(int lane) = 0;
  /// Follows, on `lane`, the copies whose rows it announces.
  virtual void raise(int lane, std::span<const SignalCount> counts) = 0;
  [[nodiscard]] virtual CounterValue inKernelWaitFor(const SignalCount &count) const = 0;
  /// The host's share of a wait, at the place where the wait is listed. `tokens` has the rows that
  /// each count stands for.
  virtual void expect(std::span<const SignalCount> /*counts*/,
                      std::span<const plan::Range> /*tokens*/) {}
  /// After the function's last step. Ranks that share a process wait here for each other: whatever
  /// follows may load code, which waits for a spinning kernel and keeps other threads from
  /// enqueuing what it spins on.
  virtual void leave() {}

protected:
  ~ReadyFlags() = default;
};

} // namespace tpo::runtime
