// The steps of a norm over columns that are split over the ranks.
#include "VariantExpander.h"
#include "kernels/split_norm/SplitNorm.h"

using namespace mlir;

namespace tpo {

template <typename Op, typename Finish>
KernelUse VariantExpander::beginSplitNorm(Op op, const Finish &kernel, Value outputGrad) {
  using kernels::normSums, kernels::normSumsRule;
  const Value input = buffers.readContiguous(op.getInput());
  const Value weight = buffers.stack(op.getWeight());
  const Value sums = steps.buffer(
      plan::Arena::Scratch, {buffers.blockOrder(), {{normSumsRule.columns}}, normSumsRule.element},
      buffers.nameOf(op.getResult(), ".sums"));
  KernelUse summing(normSums);
  summing.set(normSums.input, input).set(normSums.sums, sums);
  if (outputGrad)
    summing.set(normSums.outputGrad, outputGrad)
        .set(normSums.norm, weight)
        .set(normSums.offset, op.getOffset());
  steps.launch(buffers.rowsOf(op), summing);

  // Block by block, so that no block's norm waits for a later block's GEMM.
  const Value inbox = scatter(sums, plan::RowSpace::WideInbox);
  return KernelUse(kernel)
      .set(kernel.input, input)
      .set(kernel.sums, sums)
      .set(kernel.inbox, inbox)
      .set(kernel.norm, weight)
      .set(kernel.epsilon, op.getEpsilon().convertToDouble())
      .set(kernel.offset, op.getOffset());
}

void VariantExpander::expand(RmsNormOp op) {
  const auto &kernel = kernels::splitNorm;
  KernelUse use = beginSplitNorm(op, kernel, /*outputGrad=*/{});
  steps.launch(buffers.rowsOf(op), use.set(kernel.output, buffers.place(op)));
}

void VariantExpander::expand(NormGradOp op) {
  const auto &kernel = kernels::splitNormGrad;
  const Value outputGrad = buffers.readContiguous(op.getOutputGrad());
  KernelUse use = beginSplitNorm(op, kernel, outputGrad);
  steps.launch(buffers.rowsOf(op),
               use.set(kernel.outputGrad, outputGrad).set(kernel.inputGrad, buffers.place(op)));
}

} // namespace tpo
