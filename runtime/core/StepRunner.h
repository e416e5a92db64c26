#pragma once

#include "core/Group.h"
#include "core/PreparedVariant.h"
#include "core/StepOperands.h"

namespace tpo::runtime {

/// Hands a variant's steps to the kernels and the transport.
class StepRunner {
public:
  StepRunner(Group &group, Kernels &kernels);

  /// Whether it returns or throws, all that it has enqueued ends before the compute lane goes on.
  void run(const plan::Binding &binding, const PreparedVariant &prepared, const Frame &frame);

private:
  void enqueueStep();
  void enqueueGroup(const plan::FusedGroup &members);
  /// Lets kernels run out whose gates this call will never open, and joins the lanes.
  void unwind() noexcept;
  [[nodiscard]] std::string describeAwaitedRows(int peer) const;

  void enqueue(const auto & /*kernel*/) { operands.launch(step()); }
  void enqueue(const plan::Send &send);
  void enqueue(const plan::Signal &signal);
  void enqueue(const plan::Wait &wait);
  void enqueue(const plan::Collective &collective);

  [[nodiscard]] const plan::Step &step() const { return bound->variant.steps[stepIndex]; }
  void addMessage(int source, int destination, int distance);

  Group &group;
  Kernels &kernels;
  StepOperands operands;

  // The step being enqueued.
  const plan::Binding *bound = nullptr;
  const PreparedVariant *tables = nullptr;
  size_t stepIndex = 0;

  // Sized once, for one entry a rank.
  std::vector<Message> messages;
  std::vector<SignalCount> counts;
};

} // namespace tpo::runtime
