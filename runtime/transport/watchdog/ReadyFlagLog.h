#pragma once

#include "transport/Transport.h"

#include <functional>
#include <mutex>

namespace tpo::runtime {

/// A wait for one peer's rows.
struct AwaitedRows {
  /// See `StepMark`.
  uint32_t mark = 0;
  SignalCount count;
  plan::Range tokens;
  /// Counts the rank's waits from 1. All ranks run the same steps, so they count alike.
  uint64_t ordinal = 0;
};

/// The latest waits for ready flags that a rank has enqueued, so that a stall can be put down to
/// one. Any thread may use it.
class ReadyFlagLog {
public:
  void add(uint32_t mark, std::span<const SignalCount> counts,
           std::span<const plan::Range> tokens) {
    const std::scoped_lock lock(mutex);
    for (size_t index = 0; index < counts.size(); ++index, ++added)
      waits[added % waits.size()] = {mark, counts[index], tokens[index], added + 1};
  }

  [[nodiscard]] std::optional<AwaitedRows>
  findOldest(const std::function<bool(const SignalCount &)> &isPending) const {
    const std::scoped_lock lock(mutex);
    for (size_t index = added - std::min(added, waits.size()); index < added; ++index)
      if (const AwaitedRows &wait = waits[index % waits.size()]; isPending(wait.count))
        return wait;
    return std::nullopt;
  }

private:
  /// More than CUDA's queues let the host get ahead, and too few for a flag to wrap.
  static constexpr size_t capacity = 8192;

  mutable std::mutex mutex;
  std::vector<AwaitedRows> waits{capacity};
  size_t added = 0;
};

} // namespace tpo::runtime
