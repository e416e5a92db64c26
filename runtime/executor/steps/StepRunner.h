#pragma once

#include "executor/Group.h"
#include "executor/PreparedVariant.h"
#include "executor/steps/DirectRunner.h"

namespace tpo::runtime {

/// Hands a variant's steps to the kernels and the transport.
class StepRunner {
public:
  StepRunner(Group &group, Kernels &kernels);

  /// Whether it returns or throws, all that it has enqueued ends before the compute lane goes on.
  void run(const plan::Binding &binding, const PreparedVariant &prepared,
           PreparedLaunches &launches, const Frame &frame);

private:
  void enqueueOnLanes();
  void enqueueStep();
  /// For a variant with direct kernels.
  void enqueueInOrder();
  /// Releases the in-kernel waits that this call will never satisfy, and joins the lanes.
  void unwind() noexcept;
  [[nodiscard]] plan::Range tokensAwaitedFrom(int peer) const;
  void observe(size_t index, bool isEnd) const;

  void enqueue(const plan::Launch &launch);
  void enqueue(const plan::Send &send);
  void enqueue(const plan::Signal &signal);
  void enqueue(const plan::Wait &wait);
  void enqueue(const plan::Collective &collective);

  [[nodiscard]] const plan::Step &step() const { return bound->variant.steps[stepIndex]; }
  [[nodiscard]] int laneOf(const plan::Step &any) const {
    return tables->direct.empty() ? any.lane : plan::computeLane;
  }
  void addMessage(int source, int destination, int distance);
  /// Returns false, and does nothing, unless the step is one of NCCL's own collectives.
  bool enqueueByNccl();
  /// Sets `counts` to what the wait or signal `index` needs or raises.
  void countSignals(size_t index);
  void addReadyFlagWaits(size_t wait);

  void launchGroup(const plan::FusedGroup &members);
  void launchMultiGemm(const plan::FusedGroup &members);
  void awaitAnnouncements();
  [[nodiscard]] CounterValue localWaitFor(int step) const;

  Group &group;
  Kernels &kernels;
  ReadyFlags *const readyFlags;
  StepOperands operands;
  DirectRunner directRunner;

  // The step being enqueued.
  const plan::Binding *bound = nullptr;
  const PreparedVariant *tables = nullptr;
  PreparedLaunches *kernelSteps = nullptr;
  /// Where its rows go.
  Transport *transport = nullptr;
  size_t stepIndex = 0;

  // Sized once, for one entry a rank.
  std::vector<Message> messages;
  std::vector<std::span<std::byte>> pieces;
  std::vector<SignalCount> counts;
  std::vector<plan::Range> awaitedTokens;
  std::vector<CounterValue> inKernelWaits;
  std::vector<CounterValue> announcements;
  /// For an announced step, the count that its latest launch will reach.
  std::vector<uint32_t> announcedCounts;
};

} // namespace tpo::runtime
