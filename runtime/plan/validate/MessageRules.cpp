// The rules of sends, signals, waits and collectives.
#include "plan/validate/StepScope.h"

#include <bitset>

namespace tpo::plan::rules {
namespace {

void checkRows(const StepScope &scope, int source, int destination) {
  const Place &place = scope.place;
  const Rows rows = scope.step.rows;
  const RowSpace space = scope.shapeOf(destination).space;
  if (space == RowSpace::WideInbox) {
    place.require(rows.shard == Rows::allShards, "a wide inbox takes the rows of all shards");
    place.require(scope.orderOf(source) == RowSpace::Blocks, "a wide inbox takes rows in block ",
                  "order, which buffer ", source, " is not in");
    return;
  }
  place.require(space != RowSpace::Shard, "the range leaves buffer ", destination,
                ", which holds only the receiver's rows");
  place.require(rows.block != Rows::allBlocks, "only a wide inbox takes all blocks at once");
  if (space == RowSpace::Inbox)
    place.require(rows.shard == Rows::receiverShard, "an inbox takes the receiver's rows");
  else
    place.require(rows.shard == 0, "buffer ", destination,
                  " takes the sender's own rows (shard 0)");
}

void checkTransfer(const StepScope &scope, int source, int destination) {
  const Shape &target = scope.shapeOf(destination);
  scope.place.require(
      !scope.isArgument(destination) &&
          scope.variant.buffers[destination - scope.function.arguments.size()].arena ==
              Arena::Shared,
      "its destination, buffer ", destination, ", is not in the shared arena");
  checkRows(scope, source, destination);
  scope.requireHoldsRows(source);
  const Shape &origin = scope.shapeOf(source);
  scope.place.require(origin.space != RowSpace::Single, "buffer ", source,
                      " is a single row, where one for each token is needed");
  scope.place.require(scope.plan.elementOf(origin) == scope.plan.elementOf(target), "buffer ",
                      source, " holds ", toString(scope.plan.elementOf(origin)), ", but buffer ",
                      destination, " holds ", toString(scope.plan.elementOf(target)));
  const Widths sent = scope.sizesOf(origin.parts);
  scope.requireSame("the destination", scope.sizesOf(target.parts), "the source", sent);
  scope.requireSame("the source", sent, "rank 0's", Widths(scope.plan.tp, sent.front()));
}

void checkPeers(const StepScope &scope, const std::vector<int> &peers) {
  scope.place.require(!peers.empty(), "it names no peers");
  std::bitset<maxRanks> named;
  for (const int peer : peers) {
    scope.place.requireWithin("a peer's distance", peer, 1, scope.plan.tp - 1);
    scope.place.require(!named[peer], "it names peer ", peer, " twice");
    named.set(peer);
  }
}

void checkFlag(const StepScope &scope, int flag, const std::vector<int> &peers) {
  scope.place.require(flag >= 0, "the flag is negative");
  scope.place.require(scope.step.rows == Rows{}, "signals and waits have no rows");
  checkPeers(scope, peers);
}

} // namespace

void check(const StepScope &scope, const Send &send) {
  checkPeers(scope, send.peers);
  checkTransfer(scope, send.source, send.destination);
}

void check(const StepScope &scope, const Signal &signal) {
  checkFlag(scope, signal.flag, signal.peers);
}

void check(const StepScope &scope, const Wait &wait) { checkFlag(scope, wait.flag, wait.peers); }

void check(const StepScope &scope, const Collective &collective) {
  const Place &place = scope.place;
  const int destination = collective.destination;
  const RowSpace space = scope.shapeOf(destination).space;
  switch (collective.kind) {
  case CollectiveKind::AllGather:
    place.require(collective.source == destination, "an all-gather works in place");
    break;
  case CollectiveKind::ReduceScatter:
    place.require(space == RowSpace::Inbox, "a reduce-scatter fills an inbox, which buffer ",
                  destination, " is not");
    break;
  case CollectiveKind::AllReduce:
    place.require(space == RowSpace::WideInbox, "an all-reduce fills a wide inbox, which buffer ",
                  destination, " is not");
    break;
  }
  checkTransfer(scope, collective.source, destination);
}

} // namespace tpo::plan::rules
