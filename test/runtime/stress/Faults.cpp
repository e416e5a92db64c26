#include "runtime/stress/Faults.h"

#include "api/Handles.h"
#include "api/Status.h"
#include "runtime/transport/Forwarding.h"

#include <random>
#include <thread>

namespace tpo::stress {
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
  /// Crossing PCIe, this takes several times as long as any kernel of the workload.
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

class Losing final : public Forwarding {
public:
  Losing(std::shared_ptr<Group> group, Loss &loss) : Forwarding(std::move(group)), loss(loss) {}

  void signal(int lane, std::span<const SignalCount> counts) override {
    Forwarding::signal(lane, keep(counts));
  }

protected:
  void raise(int lane, std::span<const SignalCount> counts) override {
    Forwarding::raise(lane, keep(counts));
  }

private:
  std::vector<SignalCount> keep(std::span<const SignalCount> counts) {
    std::vector<SignalCount> kept;
    for (const SignalCount &count : counts)
      if (real->rank != loss.sender || count.peer != loss.receiver ||
          ++loss.signals != loss.lostSignal)
        kept.push_back(count);
    return kept;
  }

  Loss &loss;
};

/// From some collective on, what the sender's kernels write to the receiver lands elsewhere.
class Severed final : public Forwarding {
public:
  Severed(std::shared_ptr<Group> group, Loss &loss)
      : Forwarding(std::move(group)), loss(loss), severed(Forwarding::links()),
        nowhere(real->device->allocate(sizeof(Mailbox))) {
    static_assert(sizeof(Mailbox) >= sizeof(DirectBoard));
    severed.flags[loss.receiver] = reinterpret_cast<uint64_t *>(nowhere.get());
    severed.outboxes[loss.receiver] = reinterpret_cast<Mailbox *>(nowhere.get());
  }

protected:
  [[nodiscard]] const PeerLinks &links() const override {
    return real->rank == loss.sender && loss.signals >= loss.lostSignal ? severed
                                                                        : Forwarding::links();
  }
  void locate(std::span<const Pull> pulls, std::span<const std::byte *> addresses) override {
    if (real->rank == loss.sender)
      ++loss.signals;
    Forwarding::locate(pulls, addresses);
  }

private:
  Loss &loss;
  PeerLinks severed;
  Memory nowhere;
};

using Decorator = std::function<std::unique_ptr<Transport>(std::shared_ptr<Group>)>;

harness::SessionOptions decorated(harness::SessionOptions options, const Decorator &decorate) {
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

} // namespace

harness::SessionOptions withDelays(harness::SessionOptions options, Delays &delays) {
  const bool hasLanes = options.device == TPO_DEVICE_CUDA;
  return decorated(std::move(options), [&delays, hasLanes](std::shared_ptr<Group> group) {
    return std::make_unique<Delaying>(std::move(group), delays, hasLanes);
  });
}

harness::SessionOptions withLoss(harness::SessionOptions options, Loss &loss) {
  return decorated(std::move(options), [&loss](std::shared_ptr<Group> group) {
    return std::make_unique<Losing>(std::move(group), loss);
  });
}

harness::SessionOptions withSeveredLink(harness::SessionOptions options, Loss &loss) {
  return decorated(std::move(options), [&loss](std::shared_ptr<Group> group) {
    return std::make_unique<Severed>(std::move(group), loss);
  });
}

} // namespace tpo::stress
