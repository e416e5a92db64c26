// What all steps demand, and what the steps that communicate touch.
#include "Sched/SchedOps.h"

using namespace mlir;
using namespace tpo;
using namespace tpo::sched;

namespace {

int tpOf(Operation *step) { return static_cast<int>(step->getParentOfType<PlanOp>().getTp()); }

template <typename TransferOp>
SmallVector<Access> transferAccesses(TransferOp op, ArrayRef<int> peers) {
  const auto [block, shard] = op.getRows().getValue();
  const int tp = tpOf(op);
  SmallVector<Access> accesses;
  for (const int peer : peers) {
    accesses.push_back(
        {op.getSource(), {block, shard == plan::Rows::receiverShard ? peer : shard}});
    const int sender = tp - peer;
    accesses.push_back({op.getDestination(), {block, sender}, /*isWrite=*/true, sender});
  }
  return accesses;
}

LogicalResult verifyPeers(Operation *op, ArrayRef<int> peers) {
  const int tp = tpOf(op);
  llvm::SmallDenseSet<int, 16> seen;
  const auto isNew = [&](int peer) { return peer > 0 && peer < tp && seen.insert(peer).second; };
  if (peers.empty() || !llvm::all_of(peers, isNew))
    return op->emitOpError("needs distinct peers between 1 and ") << tp - 1;
  return success();
}

template <typename TransferOp>
LogicalResult verifyTransfer(TransferOp op) {
  auto destination = op.getDestination().template getDefiningOp<BufferOp>();
  if (!destination || destination.getArena() != plan::Arena::Shared)
    return op.emitOpError("can only write to a shared buffer");
  if (op.getSource().template getDefiningOp<PartOp>())
    return op.emitOpError("moves whole rows, so its source cannot be a part");
  if (op.getRows().getShard() != getShardSentTo(destination.getType().getSpace()))
    return op.emitOpError("must move the receiver's rows to an inbox, all rows to a wide inbox, "
                          "and its own elsewhere");
  if (op.getSource().getType().getParts() != destination.getType().getParts())
    return op.emitOpError("needs the same columns in ")
           << op.getSource().getType() << " and " << destination.getType();
  return success();
}

} // namespace

LogicalResult sched::detail::verifyStep(Operation *op) {
  if (cast<StepOpInterface>(op).getLane() >= plan::maxLanes)
    return op->emitOpError("needs a lane below ") << plan::maxLanes;
  const auto rows = op->getAttrOfType<RowsAttr>("rows");
  if (!rows)
    return success();
  const size_t blocks = cast<VariantOp>(op->getParentOp()).getBlocks().size();
  if (std::cmp_greater_equal(rows.getBlock(), blocks))
    return op->emitOpError("names block ") << rows.getBlock() << ", but the variant has " << blocks;
  if (rows.getShard() >= tpOf(op))
    return op->emitOpError("names peer ") << rows.getShard() << ", but tp is " << tpOf(op);
  if (rows.getShard() == plan::Rows::receiverShard && !isa<SendOp, CollectiveOp>(op))
    return op->emitOpError("has no receiver whose rows it could name");
  return success();
}

SmallVector<Access> SendOp::getAccesses() { return transferAccesses(*this, getPeers()); }

LogicalResult SendOp::verify() {
  return failure(failed(verifyPeers(*this, getPeers())) || failed(verifyTransfer(*this)));
}

SmallVector<Access> CollectiveOp::getAccesses() {
  return transferAccesses(*this, getAllPeers(tpOf(*this)));
}

LogicalResult CollectiveOp::verify() {
  if (!plan::isInbox(getDestination().getType().getSpace()) && getSource() != getDestination())
    return emitOpError("gathers in place, so its source must be its destination");
  return verifyTransfer(*this);
}

LogicalResult SignalOp::verify() { return verifyPeers(*this, getPeers()); }

LogicalResult WaitOp::verify() { return verifyPeers(*this, getPeers()); }
