#include "VariantExpander.h"
#include "kernels/gemm/Gemm.h"
#include "kernels/loss/Loss.h"
#include "kernels/reduce_add_norm/ReduceAddNorm.h"

using namespace mlir;

namespace tpo {

using plan::Rows;
using plan::RowSpace;
using Reduction = CombineKernel::Reduction;

void VariantExpander::run(ArrayRef<Kernel> kernels) {
  for (const Kernel &kernel : kernels) {
    steps.setLoc(kernel.getLoc());
    std::visit([&](const auto &work) { expand(work); }, kernel.work);
  }
  buffers.fillOutputs();
}

void VariantExpander::expand(const GemmKernel &gemm) {
  const bool isWhole = buffers.staysInTokenOrder(gemm.input);
  const Value input = isWhole ? buffers.at(gemm.input) : buffers.readContiguous(gemm.input);
  const Value weight = buffers.stack(gemm.weights);
  const Value bias = buffers.stack(gemm.biases);
  const Value output = isWhole ? buffers.place(gemm.outputs.front(), /*canScatter=*/true)
                               : buffers.placeStack(gemm.outputs);
  const auto &kernel = kernels::gemm;
  steps.launch(isWhole ? SmallVector<Rows>{{steps.window()}} : rowsOf(gemm),
               KernelUse(kernel)
                   .set(kernel.input, input)
                   .set(kernel.weight, weight)
                   .set(kernel.bias, bias)
                   .set(kernel.output, output)
                   .set(kernel.transposesWeight, gemm.transposes));
}

SmallVector<Rows> VariantExpander::rowsOf(const GemmKernel &gemm) const {
  const Value output = gemm.outputs[0];
  const bool gathers = gathered.contains(gemm.input);
  if (steps.tp() == 1 || (!gathers && !isUsedBy<ReduceScatterOp, AllReduceOp>(output)))
    return buffers.rowsOf(output);
  Transfer::Kind kind = Transfer::Kind::Gather;
  if (!gathers)
    kind = isOneShot && isUsedBy<AllReduceOp>(output) ? Transfer::Kind::OneShot
                                                      : Transfer::Kind::Scatter;
  SmallVector<Rows> rows;
  for (const Rows whole : buffers.rowsOf(output)) {
    const Route route = steps.routeOf(kind, whole.block);
    if (route.gemmShards.empty())
      rows.push_back(whole);
    for (const int shard : route.gemmShards)
      rows.push_back({whole.block, shard});
  }
  return rows;
}

void VariantExpander::expand(const CombineKernel &combine) {
  if (combine.reduction == Reduction::All && !isOneShot && steps.tp() > 1) {
    expandInTwoShots(combine);
    return;
  }
  CombineViews views{buffers.readContiguous(combine.input)};
  if (combine.reduction != Reduction::None)
    views.inbox = scatter(views.input, combine.reduction == Reduction::All ? RowSpace::WideInbox
                                                                           : RowSpace::Inbox);
  views.residual = buffers.readContiguous(combine.residual);
  views.sum = buffers.place(combine.sum);
  views.normed = buffers.place(combine.norm.output);
  addCombine(buffers.rowsOf(combine.sum ? combine.sum : combine.norm.output), views, combine.bias,
             combine.norm);
}

/// Each rank finishes its own rows as far as it can, and only then are they gathered.
void VariantExpander::expandInTwoShots(const CombineKernel &combine) {
  CombineViews own{buffers.readContiguous(combine.input)};
  own.inbox = scatter(own.input, RowSpace::Inbox);
  own.residual = buffers.at(combine.residual);
  const Value buffer = buffers.newGatherBuffer(combine.input, buffers.blockOrder());

  if (!combine.sum || combine.isSumOnlyResidual) {
    own.normed = buffer;
    if (combine.sum) {
      own.sum = buffers.newBuffer(plan::Arena::Scratch, RowSpace::Shard, combine.sum);
      buffers.set(combine.sum, own.sum);
    }
    addCombine(steps.eachBlock(0), own, combine.bias, combine.norm);
    gather(combine.norm.output, buffer);
    return;
  }

  own.sum = buffer;
  addCombine(steps.eachBlock(0), own, combine.bias, {});
  gather(combine.sum, buffer);
  if (!combine.norm.output)
    return;
  const CombineViews all{.input = buffer,
                         .sum = buffers.findOutput(combine.sum),
                         .normed = buffers.place(combine.norm.output)};
  addCombine(buffers.rowsOf(combine.sum), all, {}, combine.norm);
  if (all.sum)
    buffers.set(combine.sum, all.sum);
}

void VariantExpander::addCombine(ArrayRef<Rows> blocks, const CombineViews &views, Value bias,
                                 const RowNorm &norm) {
  const auto &kernel = kernels::reduceAddNorm;
  KernelUse use(kernel);
  use.set(kernel.input, views.input)
      .set(kernel.inbox, views.inbox)
      .set(kernel.bias, buffers.stack(bias))
      .set(kernel.residual, views.residual)
      .set(kernel.sum, views.sum);
  if (norm.weight)
    use.set(kernel.norm, buffers.stack(norm.weight))
        .set(kernel.normBias, buffers.stack(norm.bias))
        .set(kernel.normed, views.normed)
        .set(kernel.epsilon, norm.epsilon.getValueAsDouble())
        .set(kernel.isCentered, norm.isCentered);
  steps.launch(blocks, use);
}

void VariantExpander::expand(const HeadsKernel &heads) {
  const auto &kernel = kernels::qkNormRope;
  KernelUse use(kernel);
  use.set(kernel.headDim, heads.headDim);
  for (auto [section, operands] : llvm::zip_first(heads.sections, kernel.sections))
    use.set(operands.input, buffers.at(section.input));
  for (auto [section, operands] : llvm::zip_first(heads.sections, kernel.sections)) {
    setHeadFunction(use, operands.function, section.norm, section.rotary);
    use.set(operands.output, buffers.place(section.output, /*canScatter=*/true));
  }
  steps.launch(buffers.rowsOf(heads.sections.front().output), use);
}

void VariantExpander::expand(KernelOpInterface op) {
  KernelUse use = op.getKernelUse();
  const plan::Rowing rowing = use.kernel->traits.rowing;
  // The step takes the rows of what it writes, or else of what it reads.
  Value paced;
  for (const bool writes : {false, true})
    for (auto [spec, value] : llvm::zip_equal(use.kernel->operands, use.operands)) {
      if (!value || (spec.access == plan::Access::Write) != writes)
        continue;
      if (spec.hasStepRows())
        paced = value;
      const bool isContiguous = rowing == plan::Rowing::BackToBack && spec.hasStepRows();
      if (spec.isWeight())
        value = buffers.stack(value);
      else if (writes)
        value = buffers.place(value, /*canScatter=*/!isContiguous);
      else
        value = isContiguous ? buffers.readContiguous(value) : buffers.at(value);
    }
  steps.launch(rowing == plan::Rowing::WholeBatch ? SmallVector{Rows()} : buffers.rowsOf(paced),
               use);
}

void VariantExpander::expand(CrossEntropyOp op) {
  using kernels::logitStats, kernels::loss;
  const Value labels = buffers.at(op.getLabels());
  const Value stats =
      buffers.newBuffer(plan::Arena::Scratch, buffers.blockOrder(), op.getResult(), ".stats");
  steps.launch(buffers.rowsOf(op), KernelUse(logitStats)
                                       .set(logitStats.logits, buffers.at(op.getLogits()))
                                       .set(logitStats.labels, labels)
                                       .set(logitStats.stats, stats));

  // Two numbers a row are not worth a transfer for each block.
  const plan::Extent vocabulary = getExtent(op.getLogits().getType(), 1);
  Value inbox;
  if (steps.tp() > 1 && vocabulary.isSplit()) {
    inbox = buffers.newBuffer(plan::Arena::Shared, RowSpace::WideInbox, op.getResult(), ".inbox");
    steps.exchange(steps.window(), stats, inbox);
  }
  steps.launch(buffers.rowsOf(op), KernelUse(loss)
                                       .set(loss.stats, stats)
                                       .set(loss.inbox, inbox)
                                       .set(loss.labels, labels)
                                       .set(loss.result, buffers.place(op, /*canScatter=*/true))
                                       .set(loss.vocabularySize, vocabulary.size));
}

void VariantExpander::expand(AllGatherOp op) {
  gather(op, buffers.takeGatherBuffer(op.getInput()));
}

void VariantExpander::expand(UnpackOp op) {
  for (const OpResult part : op->getResults())
    buffers.set(part, steps.part(buffers.at(op.getOperand()), part.getResultNumber()));
}

Value VariantExpander::scatter(Value partial, RowSpace inbox) {
  if (steps.tp() == 1)
    return {};
  plan::Shape shape = cast<sched::BufferType>(partial.getType()).getShape();
  shape.space = inbox;
  StringRef name = sched::getModelName(partial);
  name.consume_back(".partial");
  const Value destination =
      steps.buffer(plan::Arena::Shared, shape, name.empty() ? "" : name.str() + ".inbox");
  for (int block = 0; block < steps.blocks(); ++block)
    steps.exchange(block, partial, destination);
  return destination;
}

void VariantExpander::gather(Value value, Value buffer) {
  for (int block = 0; block < steps.blocks(); ++block)
    steps.exchange(block, buffer, buffer);
  buffers.set(value, buffer);
  gathered.insert(value);
}

} // namespace tpo
