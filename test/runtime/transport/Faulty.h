#pragma once

#include "api/Handles.h"
#include "harness/Forwarding.h"
#include "runtime/transport/Gpu.h"

#include <thread>

namespace tpo::test {

enum class Flaw { None, EarlyFlag, DroppedRow, LateFlag, LostFlag, SlowSends, SlowCollectives };

inline void PrintTo(Flaw flaw, std::ostream *out) {
  *out << std::array{"none",      "early_flag", "dropped_row",     "late_flag",
                     "lost_flag", "slow_sends", "slow_collectives"}[static_cast<int>(flaw)];
}

/// One rank's transport, with a flaw that can be switched.
class Faulty final : public runtime::Forwarding {
public:
  /// Puts one around the member's transport. `flaw` must outlive the member.
  ///
  /// Between two GPUs a copy takes no SM, but within one it does. With `stagingBytes`, rows go
  /// through host memory and flags are stream writes, so that neither does.
  static void spoil(Member &member, const Flaw &flaw, int64_t stagingBytes = 0) {
    std::shared_ptr<runtime::Group> &group = member.group->group;
    group = std::make_shared<runtime::Group>(group->rank, group->size, group->device,
                                             std::make_unique<Faulty>(group, flaw, stagingBytes),
                                             group->reservedSms);
  }

  Faulty(std::shared_ptr<runtime::Group> group, const Flaw &flaw, int64_t stagingBytes)
      : Forwarding(std::move(group)), flaw(flaw),
        staging(stagingBytes > 0 ? real->device->allocateHost(stagingBytes) : nullptr) {}

  void send(int lane, std::span<const runtime::Message> messages) override {
    // Less than any row of the tests' models.
    constexpr int64_t droppedBytes = 64;
    std::vector<runtime::Message> changed(messages.begin(), messages.end());
    if (flaw == Flaw::EarlyFlag)
      return heldBack.push_back(std::move(changed));
    if (flaw == Flaw::DroppedRow)
      changed.back().bytes = std::max<int64_t>(changed.back().bytes - droppedBytes, 0);
    pauseIf(Flaw::SlowSends, lane);
    if (staging)
      stage(lane, changed);
    Forwarding::send(lane, changed);
  }

  void collective(int lane, plan::CollectiveKind kind, int64_t wholeBytes,
                  std::span<const runtime::Message> messages) override {
    pauseIf(Flaw::SlowCollectives, lane);
    Forwarding::collective(lane, kind, wholeBytes, messages);
  }

  void signal(int lane, std::span<const runtime::SignalCount> counts) override {
    Forwarding::signal(lane, counts);
    sendHeldBack(lane);
  }

protected:
  void raise(int lane, std::span<const runtime::SignalCount> counts) override {
    pauseIf(Flaw::LateFlag, lane);
    counts = counts.subspan(flaw == Flaw::LostFlag ? 1 : 0);
    staging ? writeFlags(lane, counts) : Forwarding::raise(lane, counts);
    sendHeldBack(lane);
  }

  /// A kernel that moves rows raises its flags itself, so they are late or lost only with it.
  void meet() override {
    pauseIf(Flaw::LateFlag, plan::computeLane);
    if (flaw == Flaw::LostFlag)
      enqueueOnHost(real->device->streamOf(plan::computeLane), [this] {
        while (!real->failure())
          std::this_thread::sleep_for(std::chrono::milliseconds(10));
      });
    Forwarding::meet();
  }

private:
  void stage(int lane, std::span<runtime::Message> messages) const {
    std::byte *next = staging.get();
    for (runtime::Message &message : messages)
      if (message.bytes > 0) {
        const runtime::ByteCopy copy{next, message.source, message.bytes};
        real->device->copy(lane, {&copy, 1});
        message.source = std::exchange(next, next + message.bytes);
      }
  }

  void writeFlags(int lane, std::span<const runtime::SignalCount> counts) {
    for (const runtime::SignalCount &count : counts) {
      // The peer's flag for this rank lies where this rank's for itself would.
      runtime::CounterValue flag = inKernelWaitFor({real->rank, count.channel, count.value});
      const runtime::Pull place{count.peer,
                                reinterpret_cast<std::byte *>(flag.address) - sharedArena().data()};
      const std::byte *address = nullptr;
      locate({&place, 1}, {&address, 1});
      flag.address = reinterpret_cast<uint32_t *>(const_cast<std::byte *>(address));
      real->device->writeCounters(lane, {&flag, 1});
    }
  }

  void pauseIf(Flaw cause, int lane) const {
    const auto pause = [] { std::this_thread::sleep_for(std::chrono::milliseconds(25)); };
    if (flaw == cause)
      real->device->isAsynchronous() ? enqueueOnHost(real->device->streamOf(lane), pause) : pause();
  }

  void sendHeldBack(int lane) {
    if (!heldBack.empty())
      pauseIf(Flaw::EarlyFlag, lane);
    for (const std::vector<runtime::Message> &messages : std::exchange(heldBack, {}))
      Forwarding::send(lane, messages);
  }

  const Flaw &flaw;
  const runtime::Memory staging;
  std::vector<std::vector<runtime::Message>> heldBack;
};

} // namespace tpo::test
