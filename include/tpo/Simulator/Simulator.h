// Plays a variant's steps over lanes, links and the host thread that enqueues them.
#pragma once

#include "plan/Plan.h"
#include "tpo/Simulator/Cluster.h"

#include <span>
#include <vector>

namespace tpo {

/// One call's time when calls run back to back, with the host running ahead of the device.
struct Timing {
  double micros = 0;
  /// The same schedule with no transfers, signals or waits.
  double computeMicros = 0;
  /// What the host spends enqueuing. `micros` is never below it.
  double hostMicros = 0;
  /// How long the busiest rank's sends and collectives hold its link.
  double transferMicros = 0;
  /// Without the host, as in a CUDA graph.
  double deviceMicros = 0;
};

/// Reads only `tp`, `dtype`, `maxTokens` and `maxShardRows` of the plan, and no workspace offsets.
/// A schedule that deadlocks takes infinite time.
Timing simulateVariant(const Cluster &cluster, const plan::Plan &plan,
                       const plan::Function &function, const plan::Variant &variant,
                       std::span<const int64_t> shardRows);

/// The same with each window on the variant for its own size, as the executor runs it. Attention
/// is priced on `sequenceStarts`, if there are any; see `plan::Window`.
Timing simulateFunction(const Cluster &cluster, const plan::Plan &plan,
                        const plan::Function &function, std::span<const int64_t> shardRows,
                        std::span<const int32_t> sequenceStarts = {});

/// When one step held its lane, from the start of the call.
struct StepSpan {
  int rank = 0;
  const plan::Step *step = nullptr;
  double beginMicros = 0;
  double endMicros = 0;
};

/// The device timeline behind `simulateFunction`. Where all ranks behave alike, it has rank 0 only.
std::vector<StepSpan> traceFunction(const Cluster &cluster, const plan::Plan &plan,
                                    const plan::Function &function,
                                    std::span<const int64_t> shardRows,
                                    std::span<const int32_t> sequenceStarts = {});

} // namespace tpo
