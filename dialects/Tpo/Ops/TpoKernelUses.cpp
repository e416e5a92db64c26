// The kernel of each op that is one launch.
#include "Tpo/TpoOps.h"
#include "kernels/Kernels.h"

using namespace mlir;

namespace tpo {
namespace {

template <typename Op>
KernelUse useAttention(const kernels::AttentionKernel &kernel, Op op, Value output) {
  return KernelUse(kernel)
      .set(kernel.query, op.getQuery())
      .set(kernel.key, op.getKey())
      .set(kernel.value, op.getValue())
      .set(kernel.output, output)
      .set(kernel.stats, op.getStats())
      .set(kernel.headDim, op.getHeadDim())
      .set(kernel.window, op.getWindow())
      .set(kernel.scale, op.getScaleAttr() ? op.getScaleAttr().getValueAsDouble() : 0)
      .set(kernel.softCap, op.getSoftCapAttr() ? op.getSoftCapAttr().getValueAsDouble() : 0)
      .set(kernel.isCausal, op.getCausal());
}

} // namespace

KernelUse AttentionOp::getKernelUse() {
  return useAttention(kernels::attention, *this, getResult());
}

KernelUse AttentionGradOp::getKernelUse() {
  const auto &kernel = kernels::attentionGrad;
  return useAttention(kernel, *this, getOutput())
      .set(kernel.outputGrad, getOutputGrad())
      .set(kernel.queryGrad, getQueryGrad())
      .set(kernel.keyGrad, getKeyGrad())
      .set(kernel.valueGrad, getValueGrad());
}

KernelUse CopyOp::getKernelUse() {
  const auto &kernel = kernels::copy;
  return KernelUse(kernel).set(kernel.input, getInput()).set(kernel.output, getResult());
}

KernelUse EmbeddingOp::getKernelUse() {
  const auto &kernel = kernels::embed;
  return KernelUse(kernel)
      .set(kernel.ids, getIds())
      .set(kernel.table, getTable())
      .set(kernel.output, getResult());
}

KernelUse PositionsOp::getKernelUse() {
  const auto &kernel = kernels::embed;
  return KernelUse(kernel).set(kernel.table, getTable()).set(kernel.output, getResult());
}

KernelUse EmbeddingGradOp::getKernelUse() {
  const auto &kernel = kernels::embedGrad;
  return KernelUse(kernel)
      .set(kernel.ids, getIds())
      .set(kernel.outputGrad, getOutputGrad())
      .set(kernel.table, getTable())
      .set(kernel.padding, getPadding().value_or(*kernel.padding.fallback));
}

KernelUse PositionsGradOp::getKernelUse() {
  const auto &kernel = kernels::embedGrad;
  return KernelUse(kernel).set(kernel.outputGrad, getOutputGrad()).set(kernel.table, getTable());
}

KernelUse LossSumOp::getKernelUse() {
  const auto &kernel = kernels::lossSum;
  return KernelUse(kernel)
      .set(kernel.losses, getLosses())
      .set(kernel.labels, getLabels())
      .set(kernel.totals, getResult());
}

KernelUse CrossEntropyGradOp::getKernelUse() {
  const auto &kernel = kernels::lossGrad;
  return KernelUse(kernel)
      .set(kernel.logits, getLogits())
      .set(kernel.labels, getLabels())
      .set(kernel.losses, getLosses())
      .set(kernel.scale, getScale())
      .set(kernel.logitsGrad, getResult());
}

} // namespace tpo
