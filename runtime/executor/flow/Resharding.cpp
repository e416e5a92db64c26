#include "executor/flow/Resharding.h"

#include "plan/flow/Flow.h"

namespace tpo::runtime {

Resharding::Resharding(Group &group) : group(group), callerTokens(group.size) {
  messages.reserve(group.size);
  counts.reserve(group.size);
  copies.reserve(plan::maxRanks);
}

Resharding::Run Resharding::runOf(Direction direction, const plan::Binding &cut, int block,
                                  int sender, int receiver) const {
  const bool isToFlow = direction == Direction::ToFlow;
  const plan::Range callers = callerTokens[isToFlow ? sender : receiver];
  const int owner = isToFlow ? receiver : sender;
  const plan::Range piece = cut.piece(block, owner).tokens;
  const plan::Range tokens = plan::intersect(callers, piece);
  if (tokens.count == 0)
    return {};
  const int64_t inCallers = tokens.begin - callers.begin;
  const int64_t inFlows = cut.rowsBefore(block, owner) + tokens.begin - piece.begin;
  return isToFlow ? Run{inCallers, inFlows, tokens.count} : Run{inFlows, inCallers, tokens.count};
}

void Resharding::barrier() {
  if (group.size == 1)
    return;
  // Every rank has sent as many signals to its peer k as it has had from its peer tp - k.
  counts.clear();
  for (int distance = 1; distance < group.size; ++distance)
    counts.push_back({(group.rank + distance) % group.size, plan::computeLane,
                      ++group.signalsSent(plan::computeLane, distance)});
  group.transport->signal(plan::computeLane, counts);
  for (int distance = 1; distance < group.size; ++distance)
    counts[distance - 1].peer = (group.rank + group.size - distance) % group.size;
  group.transport->wait(plan::computeLane, counts);
}

void Resharding::run(Direction direction, const plan::Binding &cut,
                     std::span<const int64_t> callerRows, int64_t rowBytes, const std::byte *source,
                     std::byte *destination) {
  const int rank = group.rank;
  const auto blocks = static_cast<int>(cut.variant.blocks.size());
  plan::Range tokens;
  for (int each = 0; each < group.size; ++each)
    callerTokens[each] = tokens = {tokens.end(), callerRows[each]};

  // The peers' rows land in the shared arena, laid out as the destination is.
  barrier();
  for (int block = 0; block < blocks && group.size > 1; ++block) {
    messages.clear();
    for (int distance = 1; distance < group.size; ++distance) {
      const int receiver = (rank + distance) % group.size;
      const Run sent = runOf(direction, cut, block, rank, receiver);
      const Run got =
          runOf(direction, cut, block, (rank + group.size - distance) % group.size, rank);
      messages.push_back({receiver, sent.rows > 0 ? source + (sent.sourceRow * rowBytes) : nullptr,
                          sent.destinationRow * rowBytes, sent.rows * rowBytes,
                          got.destinationRow * rowBytes, got.rows * rowBytes});
    }
    group.transport->send(plan::computeLane, messages);
  }
  barrier();

  const std::byte *arrived = group.transport->sharedArena().data();
  int64_t filled = 0;
  const auto fillTo = [&](int64_t end, const std::byte *from, int64_t row) {
    if (copies.size() == plan::maxRanks) {
      group.device->copy(plan::computeLane, copies);
      copies.clear();
    }
    if (end > filled)
      copies.push_back(
          {destination + (filled * rowBytes), from + (row * rowBytes), (end - filled) * rowBytes});
    filled = end;
  };
  copies.clear();
  for (int block = 0; block < blocks; ++block)
    if (const Run own = runOf(direction, cut, block, rank, rank); own.rows > 0) {
      fillTo(own.destinationRow, arrived, filled);
      fillTo(own.destinationRow + own.rows, source, own.sourceRow);
    }
  fillTo(direction == Direction::ToFlow ? cut.window.shards[rank].count : callerRows[rank], arrived,
         filled);
  group.device->copy(plan::computeLane, copies);
}

} // namespace tpo::runtime
