#include "StepBuilder.h"

#include "llvm/ADT/SetVector.h"

using namespace mlir;

namespace tpo {
namespace {

constexpr uint32_t readyFlag = 0;

} // namespace

StepBuilder::StepBuilder(sched::VariantOp variant)
    : variant(variant), builder(OpBuilder::atBlockEnd(variant.getBody())),
      ranks(static_cast<int>(variant->getParentOfType<sched::PlanOp>().getTp())),
      byRank(variant.getStrategy() == sched::Strategy::Chunked ||
             (variant.getStrategy() == sched::Strategy::Fused && variant.getBlocks().size() == 1)) {
}

OpBuilder StepBuilder::declarations() {
  Block *body = variant.getBody();
  return {body, llvm::find_if(*body, llvm::IsaPred<sched::StepOpInterface>)};
}

Value StepBuilder::buffer(Location loc, sched::Arena arena, sched::BufferType type) {
  OpBuilder top = declarations();
  return sched::BufferOp::create(top, loc, type, arena, IntegerAttr());
}

Value StepBuilder::part(Location loc, Value buffer, unsigned index) {
  const auto whole = cast<sched::BufferType>(buffer.getType());
  OpBuilder top = declarations();
  return sched::PartOp::create(
      top, loc, sched::BufferType::get(loc.getContext(), whole.getSpace(), whole.getParts()[index]),
      buffer, index);
}

void StepBuilder::link(sched::StepOpInterface step) {
  llvm::SmallSetVector<Value, 8> after;
  for (const sched::Access &access : step.getAccesses()) {
    auto &known = writers[access.buffer];
    if (!access.isWrite) {
      for (const Writer &writer : known)
        if (sched::overlap(writer.rows, access.rows))
          after.insert(writer.token);
    } else if (!isa<sched::SendOp>(step)) {
      // A peer's send counts as written at the wait for it.
      known.push_back({access.rows, step.getToken()});
    }
  }
  after.remove(step.getToken());
  step.getAfterMutable().assign(after.getArrayRef());
}

Value StepBuilder::peersAreReady(Location loc) {
  // A peer may still be reading these buffers for its previous call. Asking first keeps each call
  // safe whatever ran before it.
  if (!ready) {
    const SmallVector<int> peers = sched::getAllPeers(ranks);
    create<sched::SignalOp>(loc, readyFlag, ArrayRef(peers));
    ready = create<sched::WaitOp>(loc, readyFlag, ArrayRef(peers));
  }
  return ready;
}

void StepBuilder::sendAndSignal(Location loc, plan::Rows rows, Value source, Value destination,
                                ArrayRef<int> peers) {
  const Value mayWrite = peersAreReady(loc);
  auto send = add<sched::SendOp>(loc, rows, source, destination, peers);
  send.getAfterMutable().append(mayWrite);
  create<sched::SignalOp>(loc, flag, peers).getAfterMutable().append(send.getToken());
}

void StepBuilder::awaitArrival(Location loc, int block, Value destination, ArrayRef<int> peers) {
  const Value arrived = create<sched::WaitOp>(loc, flag, peers);
  for (const int peer : peers)
    writers[destination].push_back({{block, peer}, arrived});
}

void StepBuilder::exchange(Location loc, int block, Value source, Value destination) {
  if (ranks == 1)
    return;
  const bool toInbox =
      cast<sched::BufferType>(destination.getType()).getSpace() == plan::RowSpace::Inbox;
  const plan::Rows rows{block, toInbox ? plan::Rows::receiverShard : 0};
  const SmallVector<int> peers = sched::getAllPeers(ranks);
  ++flag;
  if (variant.getStrategy() == sched::Strategy::Serial) {
    add<sched::CollectiveOp>(loc, rows, source, destination);
    return;
  }
  if (byRank)
    for (const int peer : peers)
      sendAndSignal(loc, rows, source, destination, peer);
  else
    sendAndSignal(loc, rows, source, destination, peers);
  // A reduction needs every slot at once. Gathered shards can be used one by one, as they arrive.
  if (byRank && !toInbox)
    for (const int peer : llvm::reverse(peers))
      awaitArrival(loc, block, destination, peer);
  else
    awaitArrival(loc, block, destination, peers);
}

} // namespace tpo
