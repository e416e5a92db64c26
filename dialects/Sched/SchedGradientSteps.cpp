#include "Sched/StepRules.h"

using namespace mlir;
using namespace tpo;
using namespace tpo::sched;
using namespace tpo::sched::detail;

SmallVector<Access> WeightGradOp::getAccesses() {
  return kernelAccesses(getRows(), {getOutputGrad(), getInput()}, {});
}

LogicalResult WeightGradOp::verify() {
  if (!isProductOf(getOutputGrad(), getInput(), getWeight().getType()))
    return emitOpError("cannot form the gradient of ")
           << getWeight().getType() << " from " << getOutputGrad().getType() << " and "
           << getInput().getType();
  return success();
}

SmallVector<Access> BiasGradOp::getAccesses() {
  return kernelAccesses(getRows(), getOutputGrad(), {});
}

LogicalResult BiasGradOp::verify() {
  return verifyVector(*this, getBias(), partsOf(getOutputGrad()));
}

SmallVector<Access> NormGradOp::getAccesses() {
  return withInbox(
      kernelAccesses(getRows(), {getOutputGrad(), getInput(), getResidual()}, getInputGrad()),
      getRows(), getInbox());
}

LogicalResult NormGradOp::verify() {
  return failure(failed(verifyInbox(*this, getRows(), getOutputGrad(), getInbox())) ||
                 failed(verifySameColumns(*this, getOutputGrad(),
                                          {getInput(), getResidual(), getInputGrad()})) ||
                 failed(verifyVector(*this, getNorm(), partsOf(getInput()))) ||
                 failed(verifyVector(*this, getNormBias(), partsOf(getInput()))));
}

SmallVector<Access> ActivateGradOp::getAccesses() {
  return kernelAccesses(getRows(), {getOutputGrad(), getInput(), getMultiplier()},
                        {getInputGrad(), getMultiplierGrad()});
}

LogicalResult ActivateGradOp::verify() {
  if (getMultiplierGrad() && !getMultiplier())
    return emitOpError("takes multiplier_grad only with a multiplier");
  return verifySameColumns(*this, getOutputGrad(),
                           {getInput(), getMultiplier(), getInputGrad(), getMultiplierGrad()});
}

SmallVector<Access> HeadsGradOp::getAccesses() {
  const auto reads = llvm::to_vector_of<Value>(llvm::concat<Value>(getOutputGrads(), getInputs()));
  return kernelAccesses(getRows(), reads, getInputGrads());
}

LogicalResult HeadsGradOp::verify() {
  if (getInputs().size() != getNorms().size())
    return emitOpError("needs an input for each norm weight");
  return verifySections(*this, getSections(), getOutputGrads(), getNorms(), getInputGrads());
}

SmallVector<Access> AttentionGradOp::getAccesses() {
  return kernelAccesses(
      getRows(), {getQuery(), getKey(), getValue(), getOutput(), getStats(), getOutputGrad()},
      {getQueryGrad(), getKeyGrad(), getValueGrad()});
}

LogicalResult AttentionGradOp::verify() {
  return failure(
      failed(
          verifySameColumns(*this, getQuery(), {getOutput(), getOutputGrad(), getQueryGrad()})) ||
      failed(verifySameColumns(*this, getKey(), {getValue(), getKeyGrad(), getValueGrad()})) ||
      failed(verifyAttentionStats(*this, getStats(), getQuery(), getHeadDim())));
}
