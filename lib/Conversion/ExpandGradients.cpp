#include "VariantExpander.h"

using namespace mlir;

namespace tpo {

using plan::Rows;

void VariantExpander::expand(WeightGradOp op) {
  const plan::RowSpace space = homes.staysInTokenOrder(op.getOutputGrad())
                                   ? plan::RowSpace::Tokens
                                   : homes.naturalSpace(op.getInput());
  const Value outputGrad = homes.readIn(op.getOutputGrad(), space);
  const Value input = homes.readIn(op.getInput(), space);
  const Rows rows{steps.window(), isShard(op.getInput()) ? 0 : Rows::allShards};
  steps.add<sched::WeightGradOp>(rows, outputGrad, input, homes.stack(op.getWeights()));
}

void VariantExpander::expand(BiasGradOp op) {
  const Value bias = homes.stack(op.getBiases());
  // A shard's blocks lie apart in the buffer that gathers it.
  const Value outputGrad = homes.readContiguous(op.getOutputGrad());
  if (isShard(op.getOutputGrad()))
    for (const Rows rows : homes.rowsOf(op.getOutputGrad()))
      steps.add<sched::BiasGradOp>(rows, outputGrad, bias);
  else
    steps.add<sched::BiasGradOp>(Rows{steps.window()}, outputGrad, bias);
}

void VariantExpander::expand(NormGradKernel work) {
  const Value outputGrad = homes.readContiguous(work.outputGrad);
  const Value inbox = work.reduces ? scatter(outputGrad, plan::RowSpace::Inbox) : Value();
  const Value input = homes.readContiguous(work.norm.getInput());
  const Value weight = homes.stack(work.norm.getWeight());
  const Value bias = homes.stack(work.norm.getBias());
  const Value residual = homes.readContiguous(work.residual);
  const Value inputGrad = homes.place(work.inputGrad);
  for (const Rows rows : homes.rowsOf(work.inputGrad))
    steps.add<sched::NormGradOp>(rows, outputGrad, inbox, input, weight, bias,
                                 work.norm.getEpsilon(), work.norm.getCentered(), residual,
                                 inputGrad);
}

void VariantExpander::expand(ActivateGradOp op) {
  const Value outputGrad = homes.readContiguous(op.getOutputGrad());
  const Value input = homes.readContiguous(op.getInput());
  const Value multiplier = homes.readContiguous(op.getMultiplier());
  const Value inputGrad = homes.place(op.getInputGrad());
  const Value multiplierGrad = homes.place(op.getMultiplierGrad());
  for (const Rows rows : homes.rowsOf(op.getInput()))
    steps.add<sched::ActivateGradOp>(rows, static_cast<sched::Activation>(op.getFunction()),
                                     outputGrad, input, multiplier, inputGrad, multiplierGrad);
}

void VariantExpander::expand(const HeadsGradKernel &heads) {
  MLIRContext *context = steps.getLoc().getContext();
  const Value first = heads.sections.front().outputGrad;
  const plan::RowSpace space = getRowSpace(homes.at(first));
  SmallVector<Attribute> sections;
  SmallVector<Value> outputGrads;
  SmallVector<Value> inputs;
  SmallVector<Value> norms;
  SmallVector<Value> inputGrads;
  for (auto [outputGrad, rotary, norm, inputGrad] : heads.sections) {
    sections.push_back(getSection(context, norm, rotary));
    outputGrads.push_back(homes.readIn(outputGrad, space));
    inputGrads.push_back(homes.place(inputGrad));
    if (norm) {
      inputs.push_back(homes.readIn(norm.getInput(), getRowSpace(inputGrads.back())));
      norms.push_back(homes.stack(norm.getWeight()));
    }
  }
  for (const Rows rows : homes.rowsOf(first))
    steps.add<sched::HeadsGradOp>(rows, static_cast<uint64_t>(heads.headDim),
                                  ArrayAttr::get(context, sections), ValueRange(outputGrads),
                                  ValueRange(inputs), ValueRange(norms), ValueRange(inputGrads));
}

void VariantExpander::expand(AttentionGradOp op) {
  const Value queryGrad = homes.place(op.getQueryGrad());
  const Value keyGrad = homes.place(op.getKeyGrad());
  const Value valueGrad = homes.place(op.getValueGrad());
  steps.add<sched::AttentionGradOp>(
      Rows(), op.getHeadDim(), op.getWindow(), homes.at(op.getQuery()), homes.at(op.getKey()),
      homes.at(op.getValue()), homes.at(op.getOutput()), homes.at(op.getStats()),
      homes.at(op.getOutputGrad()), queryGrad, keyGrad, valueGrad);
}

} // namespace tpo
