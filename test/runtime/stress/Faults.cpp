#include "runtime/stress/Faults.h"

#include "harness/Forwarding.h"

namespace tpo::stress {
namespace {

using namespace runtime;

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

} // namespace

harness::SessionOptions withLoss(harness::SessionOptions options, Loss &loss) {
  return harness::decorated(std::move(options), [&loss](std::shared_ptr<Group> group) {
    return std::make_unique<Losing>(std::move(group), loss);
  });
}

harness::SessionOptions withSeveredLink(harness::SessionOptions options, Loss &loss) {
  return harness::decorated(std::move(options), [&loss](std::shared_ptr<Group> group) {
    return std::make_unique<Severed>(std::move(group), loss);
  });
}

} // namespace tpo::stress
