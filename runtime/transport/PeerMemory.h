#pragma once

#include "device/Device.h"
#include "device/DirectCall.h"

namespace tpo::runtime {

/// Rows of one collective that a kernel reads from a peer's shared arena.
struct Pull {
  int peer = 0;
  int64_t offsetBytes = 0;
  int64_t bytes = 0;
  /// Where that peer reads this rank's arena in turn.
  int64_t servedOffsetBytes = 0;
};

/// What a transport offers if kernels can read and write the peers' memory.
class PeerMemory {
public:
  /// The same on all ranks.
  [[nodiscard]] virtual plan::DirectSupport support() const = 0;
  /// Only for a device that runs ahead of the host.
  [[nodiscard]] virtual const PeerLinks &links() const = 0;
  /// Once for each direct collective, in the listed order, with one pull for each peer.
  virtual void locate(std::span<const Pull> pulls, std::span<const std::byte *> addresses) = 0;
  /// Comes before a kernel to which the peers push rows. Only a replay has anything to do.
  virtual void expectPushes(const ExchangeCall & /*exchange*/) {}
  /// Comes before and after each kernel. On the CPU it is the kernel's barrier. Ranks that are
  /// threads wait here for each other, since loading code could deadlock with a kernel that spins.
  virtual void meet() {}

protected:
  ~PeerMemory() = default;
};

/// The board and the mailboxes that lie behind a rank's arena.
class DirectArea {
public:
  /// `usedBytes` come before it.
  DirectArea(int64_t usedBytes, int ranks)
      : offsetBytes(plan::alignBuffer(usedBytes)), ranks(ranks) {}

  static bool isNeeded(const Device &device, int ranks) {
    return device.isAsynchronous() && ranks > 1 && ranks <= plan::maxDirectRanks;
  }
  [[nodiscard]] int64_t endBytes() const {
    return offsetBytes + int64_t{sizeof(DirectBoard)} + (ranks * int64_t{sizeof(Mailbox)});
  }

  /// Initializes this rank's, with `mail` in every word of its mailboxes. The links lead nowhere
  /// yet.
  PeerLinks open(Device &device, std::byte *arena, int rank, uint32_t mail) const {
    const auto fill = [&](void *data, size_t bytes, uint32_t value) {
      device.initializeCounters({static_cast<uint32_t *>(data), bytes / sizeof(value)}, value);
    };
    fill(boardOf(arena), sizeof(DirectBoard), 0);
    fill(mailboxesOf(arena), ranks * sizeof(Mailbox), mail);
    return {.rank = rank, .ranks = ranks, .board = boardOf(arena), .inboxes = mailboxesOf(arena)};
  }

  /// What goes to `receiver` lands behind `arena`, as coming from `sender`.
  void route(PeerLinks &links, int receiver, std::byte *arena, int sender) const {
    links.flags[receiver] = &boardOf(arena)->flags[0][0][sender];
    links.outboxes[receiver] = mailboxesOf(arena) + sender;
  }

private:
  [[nodiscard]] DirectBoard *boardOf(std::byte *arena) const {
    return reinterpret_cast<DirectBoard *>(arena + offsetBytes);
  }
  [[nodiscard]] Mailbox *mailboxesOf(std::byte *arena) const {
    return reinterpret_cast<Mailbox *>(boardOf(arena) + 1);
  }

  int64_t offsetBytes;
  int ranks;
};

} // namespace tpo::runtime
