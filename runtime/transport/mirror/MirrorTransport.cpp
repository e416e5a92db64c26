#include "transport/mirror/MirrorTransport.h"

#include "support/Error.h"

namespace tpo::runtime {
namespace {

constexpr int spareLane = plan::maxLanes - 1;

DirectArea areaBehind(int64_t arenaBytes, int ranks) {
  return {ReadyFlagCopier::bytesWithFlags(arenaBytes), ranks};
}

} // namespace

MirrorTransport::MirrorTransport(std::shared_ptr<Device> owner, int ranks, int64_t arenaBytes,
                                 uint32_t mail)
    : device(std::move(owner)), ranks(ranks), arenaBytes(arenaBytes),
      arena(device->allocate(
          areaBehind(arenaBytes, std::min(ranks, plan::maxDirectRanks)).endBytes())),
      controlBlock(pinControlBlock(*device, std::make_shared<ControlBlock>())),
      // On both links, rows arrive from host memory.
      copier(*device, arena.get(), arenaBytes, ReadyFlagCopier::Source::Host) {
  copies.reserve(ranks);
  counters.reserve(ranks);
  if (!DirectArea::isNeeded(*device, ranks))
    return;
  const DirectArea area = areaBehind(arenaBytes, ranks);
  peerLinks = area.open(*device, arena.get(), 0, mail);
  for (int receiver = 0; receiver < ranks; ++receiver)
    area.route(peerLinks, receiver, arena.get(), (ranks - receiver) % ranks);
}

void MirrorTransport::locate(std::span<const Pull> pulls, std::span<const std::byte *> addresses) {
  std::ranges::transform(pulls, addresses.begin(), [&](const Pull &pull) {
    // A peer's piece may be shorter than this rank's.
    return arena.get() + std::min(pull.servedOffsetBytes, arenaBytes - pull.bytes);
  });
}

void MirrorTransport::signal(int lane, std::span<const SignalCount> counts) {
  counters.clear();
  for (const SignalCount &count : counts)
    counters.push_back(
        {addressOf(controlBlock->counters[count.channel][ranks - count.peer].value), count.value});
  device->writeMarkedCounters(lane, counters, 0);
}

void MirrorTransport::wait(int lane, std::span<const SignalCount> counts) {
  counters.clear();
  for (const SignalCount &count : counts)
    counters.push_back(
        {addressOf(controlBlock->counters[count.channel][count.peer].value), count.value});
  device->awaitCounters(lane, counters);
}

void MirrorTransport::enter(int lane) {
  const CounterValue mark{addressOf(controlBlock->mark), 1};
  device->writeCounters(lane, {&mark, 1});
}

void MirrorTransport::raise(int lane, std::span<const SignalCount> counts) {
  counters.clear();
  for (const SignalCount &count : counts)
    counters.push_back(copier.flagAt(arena.get(), ranks - count.peer, count.channel, count.value));
  holdFlags(lane, counters.size());
  copier.raise(lane, counters);
}

CounterValue MirrorTransport::inKernelWaitFor(const SignalCount &count) const {
  return copier.flagAt(arena.get(), count.peer, count.channel, count.value);
}

void PacedTransport::meet() {
  peerLinks.pace = {static_cast<uint32_t>(pace.hopMicros * 1e3),
                    static_cast<float>(1e3 / pace.linkBytesPerMicro)};
}

void PacedTransport::holdFlags(int lane, size_t count) {
  if (pace.copyMicros == 0)
    return;
  copies.clear();
  addTick(static_cast<double>(count) * pace.copyMicros);
  device->copy(lane, copies);
}

void PacedTransport::addTick(double micros) {
  constexpr int64_t grain = plan::bufferAlignmentBytes;
  const int64_t bytes =
      std::max<int64_t>(static_cast<int64_t>(micros * pace.hostBytesPerMicro) / grain, 1) * grain;
  // The gap keeps the driver from merging neighbours, which it could not do for different peers.
  int64_t offset = 0;
  for (const ByteCopy &copy : copies)
    offset += copy.bytes + grain;
  if (offset + bytes > pace.clockBytes)
    throw Error(ErrorKind::InvalidArgument, "a paced transfer needs more than the clock's ",
                pace.clockBytes, " bytes");
  copies.push_back({pace.clockSink.get() + offset, pace.clockSource.get() + offset, bytes});
}

void PacedTransport::send(int lane, std::span<const Message> messages) {
  copies.clear();
  for (const Message &message : messages)
    if (message.bytes > 0)
      addTick(pace.copyMicros + (static_cast<double>(message.bytes) / pace.linkBytesPerMicro));
  device->copy(lane, copies);
}

void PacedTransport::collective(int lane, plan::CollectiveKind kind, int64_t wholeBytes,
                                std::span<const Message> /*messages*/) {
  copies.clear();
  addTick(pace.collectiveMicros(kind, wholeBytes) - pace.copyOverheadMicros);
  device->copy(lane, copies);
}

ReplayTransport::ReplayTransport(std::shared_ptr<Device> owner, int ranks, int64_t arenaBytes,
                                 const Recording &recording, std::byte *outbox)
    : MirrorTransport(std::move(owner), ranks, arenaBytes, Mailbox::empty), recording(recording),
      outbox(outbox), peersMailbox(device->allocateHost(sizeof(Mailbox))) {
  std::ranges::fill(peerLinks.outboxes, reinterpret_cast<Mailbox *>(peersMailbox.get()));
}

const Recording::Exchange &ReplayTransport::takeExchange() {
  const Recording::Exchange &exchange = recording.exchanges.at(nextExchange);
  nextExchange = (nextExchange + 1) % recording.exchanges.size();
  return exchange;
}

void ReplayTransport::locate(std::span<const Pull> pulls, std::span<const std::byte *> addresses) {
  for (const Recording::Entry &entry : takeExchange().incoming)
    for (size_t index = 0; index < pulls.size(); ++index)
      if (pulls[index].peer == entry.sender)
        addresses[index] = recording.incoming.data.get() + entry.storedAt;
}

void ReplayTransport::expectPushes(const ExchangeCall &exchange) {
  const bool isOneShot = exchange.gathered.columns == 0;
  const int64_t rowBytes = exchange.scattered.columns * int64_t{sizeof(uint16_t)};
  copies.clear();
  const auto deliver = [&](int sender, const void *source, plan::Range rows) {
    for (int64_t row = rows.begin; row < rows.end(); ++row)
      copies.push_back(
          {reinterpret_cast<std::byte *>(peerLinks.inboxes[sender].rows[turns[row] ? 1 : 0][row]),
           static_cast<const std::byte *>(source) + ((row - rows.begin) * rowBytes), rowBytes});
  };
  for (int sender = 1; sender < peerLinks.ranks; ++sender) {
    deliver(sender, exchange.partials[sender].data,
            isOneShot ? plan::Range{0, exchange.rows} : exchange.pieces[0].rows);
    if (!isOneShot)
      deliver(sender, exchange.pieces[sender].source, exchange.pieces[sender].rows);
  }
  for (int64_t row = 0; row < exchange.rows; ++row)
    turns.flip(row);
  // Earlier kernels have emptied the mailboxes by then.
  device->order(plan::computeLane, spareLane);
  for (const ByteCopy &copy : copies)
    device->copy(spareLane, {&copy, 1});
}

void ReplayTransport::send(int lane, std::span<const Message> messages) {
  const Recording::Exchange &exchange = takeExchange();

  copies.clear();
  for (size_t index = 0; index < messages.size(); ++index)
    if (messages[index].bytes > 0)
      copies.push_back({outbox + exchange.outgoing.at(index).storedAt, messages[index].source,
                        messages[index].bytes});
  // The link is full duplex, and one stream would use the two directions in turn.
  device->order(lane, spareLane);
  device->copy(spareLane, copies);

  copies.clear();
  for (const Recording::Entry &entry : exchange.incoming)
    if (entry.bytes > 0)
      copies.push_back({sharedArena().data() + entry.offsetBytes,
                        recording.incoming.data.get() + entry.storedAt, entry.bytes});
  device->copy(lane, copies);
  device->order(spareLane, lane);
}

void ReplayTransport::collective(int lane, plan::CollectiveKind /*kind*/, int64_t /*wholeBytes*/,
                                 std::span<const Message> messages) {
  send(lane, messages);
}

} // namespace tpo::runtime
