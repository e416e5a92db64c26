#include "transport/nccl/Relay.h"

#include "transport/nccl/Forks.h"
#include "transport/nccl/Sockets.h"

#include <mutex>
#include <poll.h>
#include <sys/socket.h>
#include <thread>

namespace tpo::runtime {
namespace {

using namespace std::chrono_literals;
using State = Notice::State;

/// A notice on the wire. A `Cause` follows one that has failed.
struct Frame {
  uint64_t state = 0;
  Progress progress;
  uint64_t launches = 0;
  Claim claim;
};

std::vector<std::shared_ptr<ControlBlock>>
controlBlocksAround(int rank, std::shared_ptr<ControlBlock> own, size_t size) {
  std::vector<std::shared_ptr<ControlBlock>> controlBlocks(size);
  controlBlocks[rank] = std::move(own);
  for (std::shared_ptr<ControlBlock> &controlBlock : controlBlocks)
    if (!controlBlock)
      controlBlock = std::make_shared<ControlBlock>();
  return controlBlocks;
}

class Relay final : public Roster {
public:
  Relay(int rank, std::shared_ptr<ControlBlock> own, std::vector<Descriptor> connections)
      : Roster(rank, controlBlocksAround(rank, std::move(own), connections.size())),
        sockets(std::move(connections)), isClosed(sockets.size()), thread([this] { listen(); }) {}

  ~Relay() override {
    for (const Descriptor &socket : sockets)
      if (socket)
        shutdown(socket.get(), SHUT_RDWR);
    thread.join();
  }

  void publish() noexcept override {
    const std::scoped_lock lock(mutex);
    Notice &notice = own().notice;
    const State state = notice.state;
    const uint64_t launches = notice.launches;
    const Frame frame{static_cast<uint64_t>(state), notice.progress, launches,
                      notice.claimOf(launches)};
    for (const Descriptor &socket : sockets)
      if (socket && !(sendAll(socket, &frame, sizeof(frame)) &&
                      (state != State::Failed || sendAll(socket, &notice.cause, sizeof(Cause)))))
        shutdown(socket.get(), SHUT_RDWR);
  }

  [[nodiscard]] bool hasVanished(int peer) const override { return isClosed[peer]; }

  void awaitAcknowledgements() const override {
    // A peer that takes longer is not running, and reads the news before it does again.
    const auto end = std::chrono::steady_clock::now() + 1s;
    for (int peer = 0; peer < size(); ++peer)
      while (controlBlockOf(peer).notice.state == State::Present && !isClosed[peer] &&
             std::chrono::steady_clock::now() < end)
        std::this_thread::sleep_for(1ms);
  }

private:
  bool receive(int peer) {
    Frame frame;
    Cause cause;
    if (!receiveAll(sockets[peer], &frame, sizeof(frame)))
      return false;
    const auto state = static_cast<State>(frame.state);
    if (state == State::Failed && !receiveAll(sockets[peer], &cause, sizeof(cause)))
      return false;

    Notice &notice = controlBlockOf(peer).notice;
    notice.progress = frame.progress;
    if (frame.launches != notice.launches) {
      notice.claimOf(frame.launches) = frame.claim;
      notice.launches = frame.launches;
    }
    if (notice.state == State::Present && state != State::Present) {
      notice.cause = cause;
      notice.state = state;
    }
    if (state == State::Failed)
      own().isBroken = 1;
    return true;
  }

  void listen() {
    std::vector<pollfd> open;
    open.reserve(sockets.size());
    for (const Descriptor &socket : sockets)
      open.push_back({socket.get(), POLLIN, 0});
    while (std::ranges::any_of(open, [](const pollfd &each) { return each.fd >= 0; })) {
      if (poll(open.data(), open.size(), -1) <= 0)
        continue;
      for (int peer = 0; peer < size(); ++peer)
        if (open[peer].revents != 0 && !receive(peer)) {
          open[peer].fd = -1;
          isClosed[peer] = true;
        }
      own().bell.ring();
    }
  }

  const std::vector<Descriptor> sockets;
  const KeptFromForks privacy{sockets};
  std::vector<std::atomic<bool>> isClosed;
  /// Keeps frames whole and in order.
  std::mutex mutex;
  std::thread thread;
};

} // namespace

std::shared_ptr<Roster> createRelay(int rank, std::shared_ptr<ControlBlock> own,
                                    std::vector<Descriptor> sockets) {
  return std::make_shared<Relay>(rank, std::move(own), std::move(sockets));
}

} // namespace tpo::runtime
