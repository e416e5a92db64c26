#include "StepBuilder.h"

#include "llvm/ADT/SetVector.h"

using namespace mlir;

namespace tpo {
namespace {

constexpr uint32_t clearToSendFlag = 0;

Transfer::Kind kindOfTransferTo(plan::RowSpace space) {
  if (space == plan::RowSpace::WideInbox)
    return Transfer::Kind::OneShot;
  return space == plan::RowSpace::Inbox ? Transfer::Kind::Scatter : Transfer::Kind::Gather;
}

} // namespace

StepBuilder::StepBuilder(sched::VariantOp variant, const Strategy &strategy)
    : variant(variant), builder(OpBuilder::atBlockEnd(variant.getBody())), loc(variant.getLoc()),
      ranks(static_cast<int>(variant->getParentOfType<sched::PlanOp>().getTp())),
      blockCount(static_cast<int>(variant.getBlocks().size())), strategy(strategy) {}

SmallVector<plan::Rows> StepBuilder::eachBlock(int shard) const {
  return llvm::map_to_vector(llvm::seq(blockCount),
                             [&](int block) { return plan::Rows{block, shard}; });
}

OpBuilder StepBuilder::declarations() {
  Block *body = variant.getBody();
  return {body, llvm::find_if(*body, llvm::IsaPred<sched::StepOpInterface>)};
}

Value StepBuilder::buffer(plan::Arena arena, const plan::Shape &shape, StringRef name) {
  OpBuilder top = declarations();
  return sched::BufferOp::create(top, loc, sched::BufferType::get(loc.getContext(), shape), arena,
                                 IntegerAttr(),
                                 name.empty() ? StringAttr() : top.getStringAttr(name));
}

Value StepBuilder::part(Value buffer, unsigned index) {
  const auto whole = cast<sched::BufferType>(buffer.getType());
  OpBuilder top = declarations();
  return sched::PartOp::create(top, loc, whole.getPart(index), buffer, index);
}

void StepBuilder::launch(ArrayRef<plan::Rows> blocks, const KernelUse &use) {
  for (const plan::Rows rows : blocks)
    link(sched::LaunchOp::create(builder, loc, rows, use));
}

void StepBuilder::link(sched::StepOpInterface step) {
  llvm::SmallSetVector<Value, 8> after;
  for (const sched::Access &access : step.getAccesses()) {
    // A peer's send counts as written at the wait for it.
    if (access.isWrite && isa<sched::SendOp>(step))
      continue;
    const auto follow = [&](ArrayRef<Use> uses) {
      for (const Use &use : uses)
        if (sched::overlap(use.rows, access.rows))
          after.insert(use.token);
    };
    follow(writers[access.buffer]);
    if (access.isWrite)
      follow(readers[access.buffer]);
    (access.isWrite ? writers : readers)[access.buffer].push_back({access.rows, step.getToken()});
  }
  const auto takeTurn = [&](Value &last) {
    if (const Value earlier = std::exchange(last, step.getToken()))
      after.insert(earlier);
  };
  if (auto launch = dyn_cast<sched::LaunchOp>(*step)) {
    for (const Value weight : launch.getAccumulators())
      takeTurn(accumulators[weight]);
    if (launch.getDescriptor().traits.takesLastBlockFirst)
      takeTurn(carrier);
  }
  after.remove(step.getToken());
  step.getAfterMutable().assign(after.getArrayRef());
}

Value StepBuilder::peersAreReady() {
  // A peer may still be reading these buffers for its previous call. Asking first keeps each call
  // safe whatever ran before it.
  if (!ready) {
    const SmallVector<int> peers = sched::getAllPeers(ranks);
    create<sched::SignalOp>(clearToSendFlag, ArrayRef(peers));
    ready = create<sched::WaitOp>(clearToSendFlag, ArrayRef(peers));
  }
  return ready;
}

void StepBuilder::sendAndSignal(plan::Rows rows, Value source, Value destination,
                                ArrayRef<int> peers) {
  const Value mayWrite = peersAreReady();
  auto send = add<sched::SendOp>(rows, source, destination, peers);
  send.getAfterMutable().append(mayWrite);
  create<sched::SignalOp>(flag, peers).getAfterMutable().append(send.getToken());
}

void StepBuilder::awaitArrival(int block, Value destination, ArrayRef<int> peers) {
  const Value arrived = create<sched::WaitOp>(flag, peers);
  for (const int peer : peers)
    writers[destination].push_back({{block, peer}, arrived});
}

void StepBuilder::exchange(int block, Value source, Value destination) {
  if (ranks == 1)
    return;
  const plan::RowSpace space = getRowSpace(destination);
  const plan::Rows rows{block, sched::getShardSentTo(space)};
  const Route route = routeOf(kindOfTransferTo(space), block);
  ++flag;
  if (route.sends.empty())
    add<sched::CollectiveOp>(rows, source, destination, route.isDirect);
  for (const Route::Peers &peers : route.sends)
    sendAndSignal(rows, source, destination, peers);
  for (const Route::Peers &peers : route.waits)
    awaitArrival(block, destination, peers);
}

} // namespace tpo
