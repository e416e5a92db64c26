#pragma once

#include "executor/steps/FusedSteps.h"
#include "plan/check/Semaphores.h"
#include "plan/fusion/Direct.h"

namespace tpo::runtime {

enum class Ordering {
  /// As the plan has it.
  Planned,
  /// The same, on a transport that has ready flags.
  Polled,
  /// Every dependency on this rank is an event: no kernel spins, and a wait follows this rank's own
  /// copy of the signal that it waits for. A two-sided transport needs that to know that rows have
  /// arrived. A graph needs it since CUDA may put its branches in one queue, in any order that its
  /// edges allow.
  Explicit,
};

/// What is worked out once for a variant.
struct PreparedVariant {
  /// Reads no rows of `binding`.
  PreparedVariant(const plan::Binding &binding, const Kernels &kernels, Ordering ordering,
                  plan::DirectSupport support);

  /// With any, all steps run on the compute lane.
  std::vector<plan::DirectKernel> direct;
  plan::SemaphoreTable semaphores;
  FusedSteps fused;
  /// For each step, the signals of other lanes that it follows beyond its `after`.
  std::vector<std::vector<int>> ownSignals;
  /// For a wait: the rows that its peers send before they signal.
  std::vector<std::optional<plan::Rows>> awaitedRows;
  /// Whether another lane waits for an event after each step.
  std::vector<bool> isAwaited;
  /// The lanes in use, other than the compute lane.
  std::vector<int> sideLanes;

  /// See `plan::isSerial`. Such a variant goes by NCCL wherever the group has it.
  bool isSerial;
  /// For each step, the collective that NCCL can run in its place.
  std::vector<std::optional<plan::Collective>> ncclCollectives;
  /// See `kernels::findSummedInboxes`.
  std::vector<bool> isSummedByNccl;
};

} // namespace tpo::runtime
