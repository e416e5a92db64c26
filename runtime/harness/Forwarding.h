#pragma once

#include "executor/Group.h"
#include "transport/PeerMemory.h"
#include "transport/ReadyFlags.h"

namespace tpo::runtime {

/// Another group's transport, for a check to change a part of.
class Forwarding : public Transport, protected ReadyFlags, protected PeerMemory {
public:
  explicit Forwarding(std::shared_ptr<Group> real) : real(std::move(real)) {}

  [[nodiscard]] std::span<std::byte> sharedArena() const override {
    return real->transport->sharedArena();
  }
  void send(int lane, std::span<const Message> messages) override {
    real->transport->send(lane, messages);
  }
  void signal(int lane, std::span<const SignalCount> counts) override {
    real->transport->signal(lane, counts);
  }
  void wait(int lane, std::span<const SignalCount> counts) override {
    real->transport->wait(lane, counts);
  }
  void collective(int lane, plan::CollectiveKind kind, int64_t wholeBytes,
                  std::span<const Message> messages) override {
    real->transport->collective(lane, kind, wholeBytes, messages);
  }
  [[nodiscard]] Watchdog *watchdog() override { return real->transport->watchdog(); }
  [[nodiscard]] ReadyFlags *readyFlags() override {
    return real->transport->readyFlags() ? this : nullptr;
  }
  [[nodiscard]] PeerMemory *peerMemory() override {
    return real->transport->peerMemory() ? this : nullptr;
  }

protected:
  [[nodiscard]] plan::DirectSupport support() const override {
    return real->transport->peerMemory()->support();
  }
  [[nodiscard]] const PeerLinks &links() const override {
    return real->transport->peerMemory()->links();
  }
  void locate(std::span<const Pull> pulls, std::span<const std::byte *> addresses) override {
    real->transport->peerMemory()->locate(pulls, addresses);
  }
  void meet() override { real->transport->peerMemory()->meet(); }

  void enter(int lane) override { real->transport->readyFlags()->enter(lane); }
  void raise(int lane, std::span<const SignalCount> counts) override {
    real->transport->readyFlags()->raise(lane, counts);
  }
  [[nodiscard]] CounterValue inKernelWaitFor(const SignalCount &count) const override {
    return real->transport->readyFlags()->inKernelWaitFor(count);
  }
  void expect(std::span<const SignalCount> counts, std::span<const plan::Range> tokens) override {
    real->transport->readyFlags()->expect(counts, tokens);
  }
  void leave() override { real->transport->readyFlags()->leave(); }

  const std::shared_ptr<Group> real;
};

} // namespace tpo::runtime
