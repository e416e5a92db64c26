// How a kernel waits for its peers, and how a mirrored rank waits for the link.
#pragma once

#include "device/PeerLinks.h"

namespace tpo::runtime::cuda::exchange {

template <typename Value>
__device__ volatile Value &shared(Value &value) {
  return value;
}

/// Spins until `isReady()`, or until the group breaks. The watchdog cannot see device memory, so a
/// wait that lasts tells it `mark`, unless an earlier step's wait does.
template <typename IsReady>
__device__ void awaitPeer(const PeerLinks &links, uint32_t mark, IsReady isReady) {
  // The host's words lie across the host link, so only a wait of milliseconds touches them.
  constexpr uint32_t pollsPerLook = 64;
  constexpr uint32_t pollsPerReport = 4096;
  DirectBoard &board = *links.board;
  bool hasReported = false;
  for (uint32_t polls = 1; !isReady(); ++polls) {
    if (polls % pollsPerLook == 0 && shared(board.isAborted.value))
      break;
    if (polls % pollsPerReport != 0 || !links.stalledAt)
      continue;
    if (shared(*links.abortFlag)) {
      shared(board.isAborted.value) = 1;
    } else if (atomicMax(&board.oldestStall.value, ~mark) <= ~mark) {
      shared(*links.stalledAt) = mark;
      hasReported = true;
    }
  }
  if (hasReported) {
    shared(board.oldestStall.value) = 0;
    shared(*links.stalledAt) = 0;
  }
}

__device__ inline uint64_t nowNanos() {
  uint64_t nanos;
  asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(nanos));
  return nanos;
}

__device__ inline void holdUntil(uint64_t nanos) {
  // A sleep may last twice as long as asked.
  for (uint64_t now = nowNanos(); now < nanos; now = nowNanos())
    __nanosleep(static_cast<uint32_t>((nanos - now) / 4));
}

/// One thread's account of some loads on an emulated link. It does nothing on a real one.
class PacedLoads {
public:
  /// Just before loads of `bytes` from peers, in `rounds` that each wait for the one before.
  __device__ PacedLoads(const PeerLinks &links, bool isPacing, int64_t bytes, int rounds)
      : hopNanos(isPacing && bytes > 0 ? links.pace.hopNanos : 0) {
    if (hopNanos == 0)
      return;
    const auto wireNanos =
        static_cast<uint32_t>(static_cast<float>(bytes) * links.pace.nanosPerByte);
    const uint64_t now = nowNanos();
    unsigned long long *const freeAt = &links.board->linkFreeAtNanos.value;
    atomicMax(freeAt, now);
    sentAt = atomicAdd(freeAt, wireNanos);
    this->wireNanos = wireNanos;
    answeredAt = now + rounds * hopNanos;
  }

  __device__ void finish() const {
    if (hopNanos != 0)
      holdUntil(max(sentAt + wireNanos + hopNanos, answeredAt));
  }

private:
  uint32_t hopNanos;
  uint32_t wireNanos = 0;
  uint64_t sentAt = 0;
  uint64_t answeredAt = 0;
};

} // namespace tpo::runtime::cuda::exchange
