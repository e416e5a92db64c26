#include "VariantExpander.h"

using namespace mlir;

namespace tpo {

using plan::Rows;

void VariantExpander::expand(WeightGradOp op) {
  const plan::RowSpace space = buffers.staysInTokenOrder(op.getOutputGrad())
                                   ? plan::RowSpace::Tokens
                                   : buffers.naturalSpace(op.getInput());
  const Value outputGrad = buffers.readIn(op.getOutputGrad(), space);
  const Value input = buffers.readIn(op.getInput(), space);
  const Rows rows{steps.window(), isShard(op.getInput()) ? 0 : Rows::allShards};
  steps.add<sched::WeightGradOp>(rows, outputGrad, input, buffers.stack(op.getWeights()));
}

void VariantExpander::expand(BiasGradOp op) {
  const Value bias = buffers.stack(op.getBiases());
  // A shard's blocks lie apart in the buffer that gathers it.
  const Value outputGrad = buffers.readContiguous(op.getOutputGrad());
  if (isShard(op.getOutputGrad()))
    for (const Rows rows : buffers.rowsOf(op.getOutputGrad()))
      steps.add<sched::BiasGradOp>(rows, outputGrad, bias);
  else
    steps.add<sched::BiasGradOp>(Rows{steps.window()}, outputGrad, bias);
}

void VariantExpander::expand(NormGradKernel work) {
  const Value outputGrad = buffers.readContiguous(work.outputGrad);
  const Value inbox = work.reduces ? scatter(outputGrad, plan::RowSpace::Inbox) : Value();
  const Value input = buffers.readContiguous(work.norm.getInput());
  const Value weight = buffers.stack(work.norm.getWeight());
  const Value bias = buffers.stack(work.norm.getBias());
  const Value residual = buffers.readContiguous(work.residual);
  const Value inputGrad = buffers.place(work.inputGrad);
  for (const Rows rows : buffers.rowsOf(work.inputGrad))
    steps.add<sched::NormGradOp>(rows, outputGrad, inbox, input, weight, bias,
                                 work.norm.getEpsilon(), work.norm.getCentered(), residual,
                                 inputGrad);
}

void VariantExpander::expand(ActivateGradOp op) {
  const Value outputGrad = buffers.readContiguous(op.getOutputGrad());
  const Value input = buffers.readContiguous(op.getInput());
  const Value multiplier = buffers.readContiguous(op.getMultiplier());
  const Value inputGrad = buffers.place(op.getInputGrad());
  const Value multiplierGrad = buffers.place(op.getMultiplierGrad());
  for (const Rows rows : buffers.rowsOf(op.getInput()))
    steps.add<sched::ActivateGradOp>(rows, static_cast<sched::Activation>(op.getFunction()),
                                     outputGrad, input, multiplier, inputGrad, multiplierGrad);
}

void VariantExpander::expand(const HeadsGradKernel &heads) {
  MLIRContext *context = steps.getLoc().getContext();
  const Value first = heads.sections.front().outputGrad;
  const plan::RowSpace space = getRowSpace(buffers.at(first));
  SmallVector<Attribute> sections;
  SmallVector<Value> outputGrads;
  SmallVector<Value> inputs;
  SmallVector<Value> norms;
  SmallVector<Value> inputGrads;
  for (auto [outputGrad, rotary, norm, inputGrad] : heads.sections) {
    sections.push_back(getSection(context, norm, rotary));
    outputGrads.push_back(buffers.readIn(outputGrad, space));
    inputGrads.push_back(buffers.place(inputGrad));
    if (norm) {
      inputs.push_back(buffers.readIn(norm.getInput(), getRowSpace(inputGrads.back())));
      norms.push_back(buffers.stack(norm.getWeight()));
    }
  }
  for (const Rows rows : buffers.rowsOf(first))
    steps.add<sched::HeadsGradOp>(rows, static_cast<uint64_t>(heads.headDim),
                                  ArrayAttr::get(context, sections), ValueRange(outputGrads),
                                  ValueRange(inputs), ValueRange(norms), ValueRange(inputGrads));
}

void VariantExpander::expand(AttentionGradOp op) {
  const Value queryGrad = buffers.place(op.getQueryGrad());
  const Value keyGrad = buffers.place(op.getKeyGrad());
  const Value valueGrad = buffers.place(op.getValueGrad());
  steps.add<sched::AttentionGradOp>(
      Rows(), op.getHeadDim(), op.getWindow(), buffers.at(op.getQuery()), buffers.at(op.getKey()),
      buffers.at(op.getValue()), buffers.at(op.getOutput()), buffers.at(op.getStats()),
      buffers.at(op.getOutputGrad()), queryGrad, keyGrad, valueGrad);
}

} // namespace tpo
