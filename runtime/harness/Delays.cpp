#include "harness/Delays.h"

#include "api/Handles.h"
#include "api/Status.h"
#include "harness/Forwarding.h"

#include <random>
#include <thread>

namespace tpo::harness {
namespace {

using namespace runtime;

/// A late send exposes a reader that does not wait. A late reader, after a wait, exposes a peer
/// that overwrites its rows too soon.
class Delaying final : public Forwarding {
public:
  Delaying(std::shared_ptr<Group> group, Delays &delays, bool hasLanes)
      : Forwarding(std::move(group)), delays(delays),
        random((delays.seed * plan::maxRanks) + real->rank) {
    if (hasLanes) {
      ballast = real->device->allocateHost(mostBallastBytes);
      sink = real->device->allocate(mostBallastBytes);
    }
  }

  void send(int lane, std::span<const Message> messages) override {
    dawdle(lane);
    Forwarding::send(lane, messages);
  }
  void signal(int lane, std::span<const SignalCount> counts) override {
    dawdle(lane);
    Forwarding::signal(lane, counts);
  }
  void wait(int lane, std::span<const SignalCount> counts) override {
    Forwarding::wait(lane, counts);
    dawdle(lane);
  }
  void collective(int lane, plan::CollectiveKind kind, int64_t wholeBytes,
                  std::span<const Message> messages) override {
    dawdle(lane);
    Forwarding::collective(lane, kind, wholeBytes, messages);
    dawdle(lane);
  }

protected:
  void raise(int lane, std::span<const SignalCount> counts) override {
    dawdle(lane);
    Forwarding::raise(lane, counts);
  }
  // A kernel that starts late exposes a peer that does not wait for its partial sums, and one that
  // is followed late, a peer that runs ahead into the next.
  void meet() override {
    dawdle(plan::computeLane);
    Forwarding::meet();
  }
  // A wait for ready flags has no lane of its own, so this holds up any side lane. The compute lane
  // may hold a kernel that waits for steps not yet enqueued, and a copy behind that can block their
  // queue.
  void expect(std::span<const SignalCount> counts, std::span<const plan::Range> tokens) override {
    Forwarding::expect(counts, tokens);
    dawdle(static_cast<int>(drawUpTo(plan::maxLanes - 2)));
  }
  void leave() override {
    const int64_t own = ++delays.functionsEnqueued[real->rank];
    Forwarding::leave();
    for (int peer = 0; peer < real->size; ++peer)
      if (delays.functionsEnqueued[peer] < own)
        delays.hasLeftEarly = true;
  }

private:
  static constexpr int64_t mostSleepMicros = 200;
  /// Crossing PCIe, this takes several times as long as a small kernel.
  static constexpr int64_t mostBallastBytes = int64_t{8} << 20;

  int64_t drawUpTo(int64_t most) { return std::uniform_int_distribution<int64_t>(1, most)(random); }

  void dawdle(int lane) {
    if (!delays.isOn)
      return;
    if (drawUpTo(24) == 1)
      std::this_thread::sleep_for(std::chrono::microseconds(drawUpTo(mostSleepMicros)));
    if (ballast && drawUpTo(12) == 1) {
      const ByteCopy copy{sink.get(), ballast.get(), drawUpTo(mostBallastBytes)};
      real->device->copy(lane, {&copy, 1});
    }
  }

  Delays &delays;
  std::mt19937_64 random;
  Memory ballast;
  Memory sink;
};

} // namespace

SessionOptions decorated(SessionOptions options, const Decorator &decorate) {
  options.createGroup = [decorate](const tpo_group_options_t *request, tpo_group_t **handle) {
    if (const tpo_status_t status = tpo_group_create(request, handle); status != TPO_OK)
      return status;
    return guarded([&] {
      std::shared_ptr<Group> &group = (*handle)->group;
      group = std::make_shared<Group>(group->rank, group->size, group->device, decorate(group));
    });
  };
  return options;
}

SessionOptions withDelays(SessionOptions options, Delays &delays) {
  const bool hasLanes = options.device == TPO_DEVICE_CUDA;
  return decorated(std::move(options), [&delays, hasLanes](std::shared_ptr<Group> group) {
    return std::make_unique<Delaying>(std::move(group), delays, hasLanes);
  });
}

} // namespace tpo::harness
