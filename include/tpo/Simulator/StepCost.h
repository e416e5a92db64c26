// What one step costs when it has the GPU and the link to itself.
#pragma once

#include "plan/Binding.h"
#include "tpo/Simulator/Cluster.h"

namespace tpo {

/// Device time of one step on the binding's rank; 0 for a step that has no rows to work on.
double stepMicros(const Cluster &cluster, const plan::Binding &binding, const plan::Step &step);

struct StepCost {
  double deviceMicros = 0;
  /// The last part of `deviceMicros`, during which the step holds the rank's outgoing link.
  double linkMicros = 0;
  /// Time to enqueue it, without the events that its `after` edges need.
  double hostMicros = 0;
  /// How long it holds the SMs: all of a kernel's time, since its launch is mostly ramp and drain.
  double smMicros = 0;
};

StepCost stepCost(const Cluster &cluster, const plan::Binding &binding, const plan::Step &step);

/// Device time of a `rows` x `depth` by `depth` x `columns` product.
double gemmMicros(const Cluster &cluster, plan::DType dtype, int64_t rows, int64_t columns,
                  int64_t depth);

/// Device time of a whole collective. `bytes` counts the whole buffer, as nccl-tests does.
double collectiveMicros(const Cluster &cluster, plan::CollectiveKind kind, int ranks, double bytes);

} // namespace tpo
