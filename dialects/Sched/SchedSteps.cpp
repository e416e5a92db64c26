// What each step touches, and what it demands of its operands.
#include "Sched/StepRules.h"

using namespace mlir;
using namespace tpo;
using namespace tpo::sched;
using namespace tpo::sched::detail;

namespace {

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

/// The rules for a group's rows and tokens need all of it, and are left to --sched-check.
LogicalResult verifyJoin(GemmOp op) {
  if (op.getSpareSms() != 0)
    return op.emitOpError("joins a group, so spare_sms belongs on the group's first member");
  if (op.getTransposes())
    return op.emitOpError("transposes its weight, which the fused kernel cannot do");
  bool mayActivate = true;
  for (Operation *earlier = op->getPrevNode(); earlier; earlier = earlier->getPrevNode()) {
    auto step = dyn_cast<StepOpInterface>(earlier);
    if (!step || step.getLane() != op.getLane())
      continue;
    if (isa<GemmOp>(earlier))
      return success();
    if (!isa<ActivateOp>(earlier) || !std::exchange(mayActivate, false))
      break;
  }
  return op.emitOpError("can only join a GEMM that is the previous step of its lane, or that only "
                        "its activation follows");
}

template <typename CombiningOp>
LogicalResult verifyCombine(CombiningOp op) {
  const bool normalises = static_cast<bool>(op.getNormed());
  if (static_cast<bool>(op.getNorm()) != normalises || op.getEpsilon().has_value() != normalises)
    return op.emitOpError("takes norm, epsilon and normed together or not at all");
  if (!normalises && (op.getNormBias() || op.getCentered()))
    return op.emitOpError("takes norm_bias and centered only with a norm");
  if (!op.getSum() && !normalises)
    return op.emitOpError("writes nothing; give it sum, normed or both");
  return failure(failed(verifySameColumns(op, op.getInput(),
                                          {op.getResidual(), op.getSum(), op.getNormed()})) ||
                 failed(verifyVector(op, op.getBias(), partsOf(op.getInput()))) ||
                 failed(verifyVector(op, op.getNorm(), partsOf(op.getInput()))) ||
                 failed(verifyVector(op, op.getNormBias(), partsOf(op.getInput()))));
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
  if (!destination || destination.getArena() != Arena::Shared)
    return op.emitOpError("can only write to a shared buffer");
  if (op.getSource().template getDefiningOp<PartOp>())
    return op.emitOpError("moves whole rows, so its source cannot be a part");
  if (op.getRows().getShard() != getShardSentTo(destination.getType().getSpace()))
    return op.emitOpError("must move the receiver's rows to an inbox, all rows to a wide inbox, "
                          "and its own elsewhere");
  return verifySameColumns(op, op.getSource(), op.getDestination());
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

//===----------------------------------------------------------------------===//
// Kernels
//===----------------------------------------------------------------------===//

SmallVector<Access> GemmOp::getAccesses() {
  return kernelAccesses(getRows(), getInput(), getOutput());
}

LogicalResult GemmOp::verify() {
  const WeightType weight = getWeight().getType();
  if (getTransposes() && getBias())
    return emitOpError("transposes its weight, so it takes no bias");
  if (getTransposes() ? !isProductOf(getInput(), getOutput(), weight)
                      : !isProductOf(getOutput(), getInput(), weight))
    return emitOpError("cannot take ")
           << getInput().getType() << " to " << getOutput().getType() << " with " << weight;
  return failure(failed(verifyVector(*this, getBias(), weight.getParts())) ||
                 (getJoins() && failed(verifyJoin(*this))));
}

SmallVector<Access> CombineOp::getAccesses() {
  return kernelAccesses(getRows(), {getInput(), getResidual()}, {getSum(), getNormed()});
}

LogicalResult CombineOp::verify() { return verifyCombine(*this); }

SmallVector<Access> ReduceOp::getAccesses() {
  auto accesses = kernelAccesses(getRows(), {getInput(), getResidual()}, {getSum(), getNormed()});
  return withInbox(std::move(accesses), getRows(), getInbox());
}

LogicalResult ReduceOp::verify() {
  return failure(failed(verifyInbox(*this, getRows(), getInput(), getInbox())) ||
                 failed(verifyCombine(*this)));
}

SmallVector<Access> ActivateOp::getAccesses() {
  return kernelAccesses(getRows(), {getInput(), getMultiplier()}, getOutput());
}

LogicalResult ActivateOp::verify() {
  return verifySameColumns(*this, getInput(), {getMultiplier(), getOutput()});
}

SmallVector<Access> HeadsOp::getAccesses() {
  return kernelAccesses(getRows(), getInputs(), getOutputs());
}

LogicalResult HeadsOp::verify() {
  return verifySections(*this, getSections(), getInputs(), getNorms(), getOutputs());
}

SmallVector<Access> CopyOp::getAccesses() {
  return kernelAccesses(getRows(), getInput(), getOutput());
}

LogicalResult CopyOp::verify() { return verifySameColumns(*this, getInput(), getOutput()); }

SmallVector<Access> AttentionOp::getAccesses() {
  return kernelAccesses(getRows(), {getQuery(), getKey(), getValue()}, {getOutput(), getStats()});
}

LogicalResult AttentionOp::verify() {
  return failure(failed(verifySameColumns(*this, getQuery(), getOutput())) ||
                 failed(verifySameColumns(*this, getKey(), getValue())) ||
                 failed(verifyAttentionStats(*this, getStats(), getQuery(), getHeadDim())));
}

//===----------------------------------------------------------------------===//
// Communication
//===----------------------------------------------------------------------===//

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
