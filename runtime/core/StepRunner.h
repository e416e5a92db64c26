#pragma once

#include "core/Group.h"
#include "plan/Binding.h"
#include "plan/Semaphores.h"

namespace tpo::runtime {

/// Where one call of a function finds its memory.
struct Frame {
  std::vector<std::byte *> arguments;
  std::vector<const void *> weights;
  std::byte *scratch = nullptr;
};

/// What is worked out once for a variant.
struct PreparedVariant {
  /// Reads no rows of `binding`.
  PreparedVariant(const plan::Binding &binding, const Kernels &kernels);

  plan::SemaphoreTable semaphores;
  FusedSteps fused;
  /// Whether another lane waits for an event after each step.
  std::vector<bool> isAwaited;
  /// The lanes in use, other than the compute lane.
  std::vector<int> sideLanes;
  /// For an announced step, the count that its latest launch will reach.
  mutable std::vector<uint32_t> announcedCounts;
};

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

  void enqueue(const plan::Gemm &gemm);
  void enqueue(const plan::Combine &combine);
  void enqueue(const plan::Activate &activate);
  void enqueue(const plan::Heads &heads);
  void enqueue(const plan::Copy &copy);
  void enqueue(const plan::Attention &attention);
  void enqueue(const plan::Send &send);
  void enqueue(const plan::Signal &signal);
  void enqueue(const plan::Wait &wait);
  void enqueue(const plan::Collective &collective);

  [[nodiscard]] const plan::Step &step() const { return bound->variant.steps[stepIndex]; }
  [[nodiscard]] int64_t rowCount() const { return bound->rowCount(step().rows); }
  [[nodiscard]] int64_t rowBytes(int buffer) const;
  [[nodiscard]] Matrix matrixAt(plan::View view, int64_t row) const;
  /// A view from the step's first row on.
  [[nodiscard]] Matrix matrix(const std::optional<plan::View> &view) const;
  [[nodiscard]] const void *weight(std::optional<plan::WeightIndex> index) const;
  void collectRuns(int input, int output);
  void addMessage(int source, int destination, int distance);

  Group &group;
  Kernels &kernels;

  // The step being enqueued.
  const plan::Binding *bound = nullptr;
  const PreparedVariant *tables = nullptr;
  const Frame *memory = nullptr;
  size_t stepIndex = 0;

  // Sized once, for one entry a rank.
  std::vector<Matrix> addends;
  std::vector<RowRun> runs;
  std::vector<Message> messages;
  std::vector<SignalCount> counts;
};

} // namespace tpo::runtime
