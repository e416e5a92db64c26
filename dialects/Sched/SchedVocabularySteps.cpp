#include "Sched/StepRules.h"

using namespace mlir;
using namespace tpo;
using namespace tpo::sched;
using namespace tpo::sched::detail;

namespace {

LogicalResult verifyIds(Operation *op, Value ids) {
  return verifyHolds(op, ids, {1, 0}, plan::Element::I32);
}

LogicalResult verifyPairs(Operation *op, ValueRange buffers) {
  return success(llvm::all_of(buffers, [&](Value buffer) {
    return succeeded(verifyHolds(op, buffer, {2, 0}, plan::Element::F32));
  }));
}

LogicalResult verifyLookup(Operation *op, Value ids, WeightType table, Value rows) {
  if (table.getParts().size() != 1 || partsOf(rows) != ArrayRef<plan::Extent>{table.getColumns()})
    return op->emitOpError("cannot take rows of ") << rows.getType() << " from " << table;
  if (!ids && table.getParts().front().isSplit())
    return op->emitOpError("has no ids, so every rank must hold the whole table");
  return verifyIds(op, ids);
}

} // namespace

SmallVector<Access> EmbedOp::getAccesses() {
  return kernelAccesses(getRows(), {getIds()}, getOutput());
}

LogicalResult EmbedOp::verify() {
  return verifyLookup(*this, getIds(), getTable().getType(), getOutput());
}

SmallVector<Access> LogitStatsOp::getAccesses() {
  return kernelAccesses(getRows(), {getLogits(), getLabels()}, getStats());
}

LogicalResult LogitStatsOp::verify() {
  return failure(failed(verifyIds(*this, getLabels())) || failed(verifyPairs(*this, getStats())));
}

SmallVector<Access> LossOp::getAccesses() {
  return withInbox(kernelAccesses(getRows(), {getStats(), getLabels()}, getLosses()), getRows(),
                   getInbox());
}

LogicalResult LossOp::verify() {
  return failure(failed(verifyIds(*this, getLabels())) ||
                 failed(verifyPairs(*this, {getStats(), getInbox(), getLosses()})) ||
                 failed(verifyInbox(*this, getRows(), getStats(), getInbox())));
}

SmallVector<Access> LossSumOp::getAccesses() {
  return kernelAccesses(getRows(), {getLosses(), getLabels()}, getTotals());
}

LogicalResult LossSumOp::verify() {
  return failure(failed(verifyIds(*this, getLabels())) ||
                 failed(verifyPairs(*this, {getLosses(), getTotals()})));
}

SmallVector<Access> LossGradOp::getAccesses() {
  return kernelAccesses(getRows(), {getLogits(), getLabels(), getLosses(), getScale()},
                        getLogitsGrad());
}

LogicalResult LossGradOp::verify() {
  return failure(failed(verifyIds(*this, getLabels())) ||
                 failed(verifyPairs(*this, {getLosses(), getScale()})) ||
                 failed(verifySameColumns(*this, getLogits(), getLogitsGrad())));
}

SmallVector<Access> EmbedGradOp::getAccesses() {
  return kernelAccesses(getRows(), {getIds(), getOutputGrad()}, {});
}

LogicalResult EmbedGradOp::verify() {
  return verifyLookup(*this, getIds(), getTable().getType(), getOutputGrad());
}
