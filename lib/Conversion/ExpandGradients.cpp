#include "VariantExpander.h"
#include "kernels/gemm/Gemm.h"
#include "kernels/reduce_add_norm/ReduceAddNorm.h"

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
  const auto &kernel = kernels::weightGrad;
  steps.launch(rows, KernelUse(kernel)
                         .set(kernel.outputGrad, outputGrad)
                         .set(kernel.input, input)
                         .set(kernel.weight, buffers.stack(op.getWeights())));
}

void VariantExpander::expand(BiasGradOp op) {
  const auto &kernel = kernels::biasGrad;
  KernelUse use(kernel);
  use.set(kernel.bias, buffers.stack(op.getBiases()))
      .set(kernel.outputGrad, buffers.readContiguous(op.getOutputGrad()));
  // A shard's blocks lie apart in the buffer that gathers it.
  if (isShard(op.getOutputGrad()))
    steps.launch(buffers.rowsOf(op.getOutputGrad()), use);
  else
    steps.launch(Rows{steps.window()}, use);
}

void VariantExpander::expand(NormGradKernel work) {
  const auto &kernel = kernels::normGrad;
  const Value outputGrad = buffers.readContiguous(work.outputGrad);
  KernelUse use(kernel);
  use.set(kernel.outputGrad, outputGrad)
      .set(kernel.inbox, work.reduces ? scatter(outputGrad, plan::RowSpace::Inbox) : Value())
      .set(kernel.input, buffers.readContiguous(work.norm.getInput()))
      .set(kernel.norm, buffers.stack(work.norm.getWeight()))
      .set(kernel.normBias, buffers.stack(work.norm.getBias()))
      .set(kernel.residual, buffers.readContiguous(work.residual))
      .set(kernel.inputGrad, buffers.place(work.inputGrad))
      .set(kernel.epsilon, work.norm.getEpsilon().convertToDouble())
      .set(kernel.isCentered, work.norm.getCentered());
  steps.launch(buffers.rowsOf(work.inputGrad), use);
}

void VariantExpander::expand(const HeadsGradKernel &heads) {
  const auto &kernel = kernels::qkNormRopeGrad;
  const Value first = heads.sections.front().outputGrad;
  const plan::RowSpace space = getRowSpace(buffers.at(first));
  KernelUse use(kernel);
  use.set(kernel.headDim, heads.headDim);
  for (auto [section, operands] : llvm::zip_first(heads.sections, kernel.sections)) {
    use.set(operands.outputGrad, buffers.readIn(section.outputGrad, space));
    const Value inputGrad = buffers.place(section.inputGrad);
    use.set(operands.inputGrad, inputGrad);
    if (NormGradOp norm = section.norm)
      use.set(operands.input, buffers.readIn(norm.getInput(), getRowSpace(inputGrad)));
    setHeadFunction(use, operands.function, section.norm, section.rotary);
  }
  steps.launch(buffers.rowsOf(first), use);
}

} // namespace tpo
