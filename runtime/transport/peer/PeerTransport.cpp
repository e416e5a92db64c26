#include "transport/peer/PeerTransport.h"

namespace tpo::runtime {
namespace {

constexpr uint32_t beyondEveryWait = 1U << 30U;

bool hasReached(uint32_t count, uint32_t value) { return static_cast<int32_t>(count - value) >= 0; }

template <typename Counters>
std::span<uint32_t> wordsOf(Counters &counters) {
  return {reinterpret_cast<uint32_t *>(&counters), sizeof(counters) / sizeof(uint32_t)};
}

} // namespace

PeerTransport::PeerTransport(std::shared_ptr<Device> owner, std::shared_ptr<Roster> group,
                             std::vector<Memory> arenas, int64_t arenaBytes, bool sharesProcess,
                             plan::DirectSupport leastSupport)
    : device(std::move(owner)), roster(std::move(group)), rank(roster->rank),
      arenas(std::move(arenas)), arenaBytes(arenaBytes),
      waitsOnHost(sharesProcess || !device->isAsynchronous()),
      copier(device->isAsynchronous()
                 ? std::make_optional<ReadyFlagCopier>(*device, this->arenas[rank].get(),
                                                       arenaBytes, ReadyFlagCopier::Source::Device)
                 : std::nullopt),
      leastSupport(leastSupport),
      guard(roster, {[this] { return observe(); }, [this] { release(); },
                     [this] { return findAwaitedRows(); }, [this] { releaseReadyFlags(); }}) {
  copies.reserve(roster->size());
  counters.reserve(roster->size());
  awaited.reserve(roster->size());
  for (int peer = 0; peer < roster->size(); ++peer)
    if (peer != rank)
      barrierCounts.push_back({peer, collectiveChannel});
  if (DirectArea::isNeeded(*device, roster->size()))
    openLinks();
}

void PeerTransport::openLinks() {
  const DirectArea area(ReadyFlagCopier::bytesWithFlags(arenaBytes), roster->size());
  peerLinks = area.open(*device, arenas[rank].get(), rank, Mailbox::empty);
  for (int receiver = 0; receiver < roster->size(); ++receiver)
    area.route(peerLinks, receiver, arenas[receiver].get(), rank);
  peerLinks.stalledAt = addressOf(roster->own().kernelMark);
  peerLinks.abortFlag = addressOf(roster->own().isReleased);
}

void PeerTransport::locate(std::span<const Pull> pulls, std::span<const std::byte *> addresses) {
  std::ranges::transform(pulls, addresses.begin(), [&](const Pull &pull) {
    return arenas[pull.peer].get() + pull.offsetBytes;
  });
}

void PeerTransport::meet() { device->isAsynchronous() ? leave() : barrier(plan::computeLane); }

// Work that a failure left on the device needs the watchdog to run out.
PeerTransport::~PeerTransport() { device->drain(); }

std::span<std::byte> PeerTransport::sharedArena() const {
  return {arenas[rank].get(), static_cast<size_t>(arenaBytes)};
}

Counter &PeerTransport::counter(int receiver, int sender, int channel) const {
  ControlBlock &controlBlock = roster->controlBlockOf(receiver);
  return (isCapturing ? controlBlock.replayed : controlBlock.counters)[channel][sender];
}

void PeerTransport::send(int lane, std::span<const Message> messages) {
  copies.clear();
  for (const Message &message : messages)
    if (message.bytes > 0)
      copies.push_back(
          {arenas[message.receiver].get() + message.offsetBytes, message.source, message.bytes});
  device->copy(lane, copies);
}

std::span<const CounterValue> PeerTransport::outgoing(std::span<const SignalCount> counts) {
  counters.clear();
  for (const SignalCount &count : counts)
    counters.push_back({addressOf(counter(count.peer, rank, count.channel).value), count.value});
  return counters;
}

std::span<const CounterValue> PeerTransport::incoming(std::span<const SignalCount> counts) {
  awaited.clear();
  for (const SignalCount &count : counts)
    awaited.push_back({addressOf(counter(rank, count.peer, count.channel).value), count.value});
  return awaited;
}

void PeerTransport::signal(int lane, std::span<const SignalCount> counts) {
  device->writeMarkedCounters(lane, outgoing(counts), guard.step.encode());
  noteEnqueued(&ControlBlock::enqueued, counts);
}

void PeerTransport::wait(int lane, std::span<const SignalCount> counts) {
  awaitEnqueued(&ControlBlock::enqueued, counts);
  device->awaitCounters(lane, incoming(counts));
}

void PeerTransport::noteEnqueued(Enqueued table, std::span<const SignalCount> counts) {
  if (!waitsOnHost)
    return;
  for (const SignalCount &count : counts) {
    ControlBlock &peer = roster->controlBlockOf(count.peer);
    (peer.*table)[count.channel][rank] = count.value;
    peer.bell.ring();
  }
}

void PeerTransport::awaitEnqueued(Enqueued table, std::span<const SignalCount> counts) {
  if (!waitsOnHost)
    return;
  for (const SignalCount &count : counts)
    guard.await(count.peer, "a signal", [&] {
      return hasReached((roster->own().*table)[count.channel][count.peer], count.value);
    });
}

void PeerTransport::enter(int lane) {
  const CounterValue mark{addressOf(roster->own().mark), guard.step.encode()};
  device->writeCounters(lane, {&mark, 1});
}

void PeerTransport::raise(int lane, std::span<const SignalCount> counts) {
  counters.clear();
  for (const SignalCount &count : counts)
    counters.push_back(copier->flagAt(arenas[count.peer].get(), rank, count.channel, count.value));
  copier->raise(lane, counters);
  noteEnqueued(&ControlBlock::enqueuedReadyFlags, counts);
}

CounterValue PeerTransport::inKernelWaitFor(const SignalCount &count) const {
  return copier->flagAt(arenas[rank].get(), count.peer, count.channel, count.value);
}

void PeerTransport::expect(std::span<const SignalCount> counts,
                           std::span<const plan::Range> tokens) {
  readyFlagLog.add(guard.step.encode(), counts, tokens);
  awaitEnqueued(&ControlBlock::enqueuedReadyFlags, counts);
}

// No ready flag uses the collectives' channel.
void PeerTransport::leave() {
  if (!waitsOnHost)
    return;
  ++functionsLeft;
  for (SignalCount &count : barrierCounts)
    count.value = functionsLeft;
  noteEnqueued(&ControlBlock::enqueuedReadyFlags, barrierCounts);
  for (const SignalCount &count : barrierCounts)
    guard.awaitPatiently(count.peer, "the end of the function", [&] {
      return hasReached(roster->own().enqueuedReadyFlags[count.channel][count.peer], count.value);
    });
}

void PeerTransport::barrier(int lane) {
  const uint32_t value = ++(isCapturing ? capturedBarriers : barriers);
  for (SignalCount &count : barrierCounts)
    count.value = value;
  if (waitsOnHost) {
    signal(lane, barrierCounts);
    wait(lane, barrierCounts);
  } else {
    device->exchangeCounters(lane, outgoing(barrierCounts), guard.step.encode(),
                             incoming(barrierCounts));
  }
}

void PeerTransport::collective(int lane, plan::CollectiveKind /*kind*/, int64_t /*wholeBytes*/,
                               std::span<const Message> messages) {
  barrier(lane);
  send(lane, messages);
  barrier(lane);
}

const char *PeerTransport::whyNotCapturable() const {
  return waitsOnHost ? "ranks that are threads of one process could block each other's replays; "
                       "give each rank a process"
                     : nullptr;
}

void PeerTransport::beginCapture() {
  isCapturing = true;
  capturedBarriers = initialCount;
}

// A captured wait keeps its value, so each replay resets the counters behind it. The first barrier
// says that no signal is still on its way, and the second keeps the next replay's signals from
// being wiped out. Each barrier's own counters are reset under the protection of the other.
void PeerTransport::endCapture() {
  barrier(plan::computeLane);
  isCapturing = false;
  ControlBlock &own = roster->own();
  device->resetCounters(wordsOf(own.replayed), initialCount);

  counters.clear();
  awaited.clear();
  for (const SignalCount &count : barrierCounts) {
    counters.push_back(
        {addressOf(roster->controlBlockOf(count.peer).hasReset[rank].value), initialCount + 1});
    awaited.push_back({addressOf(own.hasReset[count.peer].value), initialCount + 1});
  }
  device->exchangeCounters(plan::computeLane, counters, guard.step.encode(), awaited);
  device->resetCounters(wordsOf(own.hasReset), initialCount);
}

// For each signal that this rank sends to the peer k away, one is due from the peer -k away.
Watchdog::Observation PeerTransport::observe() const {
  Watchdog::Observation observation;
  const auto compare = [&](const Counter &sent, const Counter &received) {
    const uint32_t value = sent.value;
    observation.steps += value;
    if (!hasReached(received.value, value))
      observation.pendingMark = sent.mark;
  };
  const int size = roster->size();
  const ControlBlock &own = roster->own();
  for (int distance = 1; distance < size; ++distance) {
    const ControlBlock &ahead = roster->controlBlockOf((rank + distance) % size);
    const int behind = (rank + size - distance) % size;
    compare(ahead.hasReset[rank], own.hasReset[behind]);
    for (int channel = 0; channel < channelCount; ++channel) {
      compare(ahead.counters[channel][rank], own.counters[channel][behind]);
      compare(ahead.replayed[channel][rank], own.replayed[channel][behind]);
      if (!device->isAsynchronous())
        observation.steps += ahead.enqueued[channel][rank];
    }
  }
  // A rank whose kernel waits at a later step has come further, and one with no such kernel less
  // far.
  if (const uint32_t mark = own.kernelMark; mark != 0) {
    observation.pendingMark = mark;
    observation.steps += mark;
  }
  observation.readyFlagMark = own.mark;
  return observation;
}

std::optional<AwaitedRows> PeerTransport::findAwaitedRows() const {
  ReadyFlagWords &words = roster->own().readyFlagsSeen;
  copier->read(words);
  return readyFlagLog.findOldest(
      [&](const SignalCount &count) { return ReadyFlagCopier::isPending(words, count); });
}

void PeerTransport::releaseReadyFlags() {
  ControlBlock &own = roster->own();
  if (own.mark == 0)
    return;
  if (!hasReleasedReadyFlags) {
    copier->read(own.readyFlagsSeen);
    std::ranges::transform(own.readyFlagsSeen, own.readyFlagsReleased.begin(),
                           [](uint32_t word) { return word + beyondEveryWait; });
    hasReleasedReadyFlags = true;
  }
  copier->write(own.readyFlagsReleased);
}

// Live peers and replays go on writing true values, so once is not enough.
void PeerTransport::release() {
  if (releases.empty()) {
    ControlBlock &own = roster->own();
    const auto add = [&](Counter &each) {
      releases.emplace_back(&each, each.value + beyondEveryWait);
    };
    for (int sender = 0; sender < roster->size(); ++sender) {
      add(own.hasReset[sender]);
      for (int channel = 0; channel < channelCount; ++channel) {
        add(own.counters[channel][sender]);
        add(own.replayed[channel][sender]);
      }
    }
  }
  for (const auto &[each, value] : releases)
    each->value = value;
}

} // namespace tpo::runtime
