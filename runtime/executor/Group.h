#pragma once

#include "executor/steps/FusedSteps.h"
#include "transport/Transport.h"

#include <functional>

namespace tpo::runtime {

struct Claim;

/// One rank's membership of a tensor-parallel group: what all its executables share.
class Group {
public:
  Group(int rank, int size, std::shared_ptr<Device> owner, std::unique_ptr<Transport> link,
        int reservedSms = 0, std::unique_ptr<Transport> ncclBeside = nullptr);

  /// What moves whole collectives: NCCL, if the group has it.
  [[nodiscard]] Transport &serialTransport() const { return nccl ? *nccl : *transport; }

  /// The count that `lane` had reached with the peer `distance` away when this call began. Ranks
  /// run the same steps, so the peer `size - distance` away has counted as far with this rank.
  uint32_t &signalsSent(int lane, int distance) { return sent[(distance * plan::maxLanes) + lane]; }
  /// The same for calls that use ready flags, which no graph does.
  uint32_t &readyFlagsSent(int lane, int distance) {
    return raised[(distance * plan::maxLanes) + lane];
  }

  /// Returns once all ranks are about to launch the same. Throws `Error` if the group is broken.
  void checkLaunch(Claim claim);
  /// See tpo_group_set_tag.
  void setTag(uint64_t caller, uint64_t content) { tag = {caller, content}; }
  /// See tpo_group_share_launch_checks.
  void follow(std::shared_ptr<Group> next);
  /// A launch check with no launch after it. A failure breaks the group.
  void barrier();
  /// Runs `trial`, whose launches carry no tag and count in no message, once all ranks have come to
  /// the same `subject`. If it throws, the group breaks.
  void runTrial(uint64_t subject, const std::function<void()> &trial);
  /// Within that: every rank's word. A transport with no real peers gives only this rank's.
  [[nodiscard]] std::vector<uint64_t> exchange(uint64_t word);
  /// See tpo_group_synchronize.
  void synchronize();
  /// For error messages: what is being enqueued.
  void noteCall(bool isBackward, size_t call);
  void noteStep(size_t step);
  /// What a kernel tells the watchdog if it stalls at this step of that call.
  [[nodiscard]] uint32_t markOf(size_t step) const;
  /// See `Kernels::setAbortFlag`. Null for a transport that has no real peers.
  [[nodiscard]] const uint32_t *abortFlag() const;
  /// Ends a launch; see `Device::seal`.
  void seal(std::span<const std::span<std::byte>> results);

  /// Between these two, signals have counters of their own; see `Transport::beginCapture`.
  void beginCapture();
  void endCapture();

  /// A launch that stops half way leaves the ranks out of step for good. The first cause is kept.
  void fail(const Error &cause);
  [[nodiscard]] std::optional<Error> failure() const;

  const int rank;
  const int size;
  /// See tpo_group_options_t.
  const int reservedSms;
  const std::shared_ptr<Device> device;
  FusionCounters fusionCounters;
  /// After the memory that kernels use, since it waits for them before it goes.
  const std::unique_ptr<Transport> transport;
  /// If set, hears just before and just after each step goes onto its lane, after its waits for
  /// other lanes. Of a fused group it hears only the first member, which ends where the last is
  /// listed.
  std::function<void(const plan::Binding &, const plan::Step &, bool isEnd)> stepObserver;

private:
  Watchdog *const watchdog;
  /// Beside peer memory.
  const std::unique_ptr<Transport> nccl;
  /// Only where there is no watchdog to keep it.
  std::optional<Error> ownFailure;
  std::pair<uint64_t, uint64_t> tag;
  /// If set, it compares this group's launches.
  std::shared_ptr<Group> leader;
  std::vector<uint32_t> sent;
  /// While a graph is captured, what `sent` was before.
  std::vector<uint32_t> setAside;
  std::vector<uint32_t> raised;
};

} // namespace tpo::runtime
