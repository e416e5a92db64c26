#include "VariantExpander.h"
#include "Tpo/Flow.h"
#include "kernels/loss/Loss.h"
#include "kernels/reduce_add_norm/ReduceAddNorm.h"

#include "llvm/ADT/TypeSwitch.h"

using namespace mlir;

namespace tpo {

using plan::Rows;
using plan::RowSpace;

namespace {

bool holdsAllReduce(Operation *op) {
  auto fused = dyn_cast<FusedReduceAddNormOp>(op);
  return fused && isa<AllReduceOp>(fused.getBody()->front());
}

} // namespace

LogicalResult VariantExpander::run() {
  findAdapters();
  for (Operation &op : source.front().without_terminator()) {
    steps.setLoc(op.getLoc());
    if (const auto found = adaptedProducts.find(&op); found != adaptedProducts.end())
      addAdaptedGemm(found->second);
    if (adapted.contains(&op))
      continue;
    if (auto kernel = dyn_cast<KernelOpInterface>(op);
        kernel && steps.isFlowing() && isCausalAttention(kernel)) {
      expandByBlock(kernel);
      continue;
    }
    const bool isExpanded =
        TypeSwitch<Operation *, bool>(&op)
            .Case<FusedGemmOp, InputGradOp, WeightGradOp, BiasGradOp, GroupedWeightGradOp,
                  FusedReduceAddNormOp, RmsNormOp, NormGradOp, CrossEntropyOp, AllGatherOp,
                  LocalRowsOp, PackOp, UnpackOp, KernelOpInterface>([&](auto known) {
              expand(known);
              return true;
            })
            .Default(false);
    if (!isExpanded)
      return emitError(op.getLoc()) << "cannot schedule '" << op.getName()
                                    << "', which no kernel computes; leave it out of the graph";
  }
  buffers.fillOutputs();
  return success();
}

void VariantExpander::expand(KernelOpInterface op) {
  KernelUse use = op.getKernelUse();
  const plan::Kernel &kernel = *use.kernel;
  const plan::RowMode rowMode = kernel.traits.rowMode;
  // What it reads at its output rows would have to be reordered to follow them.
  const bool canScatter = rowMode != plan::RowMode::BackToBack &&
                          llvm::none_of(kernel.operands, [](const plan::OperandSpec &spec) {
                            return spec.addressing == plan::Addressing::OutputRows;
                          });
  // The step takes the rows of what it writes, or else of what it reads.
  Value paced;
  // Runs have one row space for the input rows, and one for the output rows.
  std::optional<RowSpace> space;
  const auto assign = [&](const plan::OperandSpec &spec, Value value) {
    if (spec.isWeight())
      return buffers.stack(value);
    if (spec.access == plan::Access::ReadPeers)
      return scatter(use[spec.like], isShard(value) ? RowSpace::Inbox : RowSpace::WideInbox);
    const bool writes = spec.access == plan::Access::Write;
    if (!spec.hasStepRows())
      return writes ? buffers.place(value, /*canScatter=*/true) : buffers.at(value);
    paced = value;
    Value view;
    if (writes)
      view = buffers.place(value, canScatter);
    else if (rowMode == plan::RowMode::BackToBack)
      view = buffers.readContiguous(value);
    else
      view = space && rowMode == plan::RowMode::Runs ? buffers.readIn(value, *space)
                                                     : buffers.at(value);
    space = space.value_or(getRowSpace(view));
    return view;
  };
  const auto assignWhere = [&](const auto &isTaken) {
    for (auto [spec, value] : llvm::zip_equal(kernel.operands, use.operands))
      if (value && isTaken(spec))
        value = assign(spec, value);
  };
  assignWhere([](const plan::OperandSpec &spec) { return !spec.isAtOutputRows(); });
  space.reset();
  assignWhere([](const plan::OperandSpec &spec) { return spec.access == plan::Access::Write; });
  assignWhere([](const plan::OperandSpec &spec) {
    return spec.isAtOutputRows() && spec.access != plan::Access::Write;
  });
  steps.launch(rowMode == plan::RowMode::WholeBatch ? SmallVector{Rows()} : buffers.rowsOf(paced),
               use);
}

void VariantExpander::expand(FusedReduceAddNormOp op) {
  if (holdsAllReduce(op) && !isOneShot && steps.tp() > 1)
    expandInTwoShots(op.getKernelUse());
  else
    expand(cast<KernelOpInterface>(*op));
}

/// Each rank finishes its own rows of an all-reduce as far as it can, and only then are they
/// gathered.
void VariantExpander::expandInTwoShots(KernelUse use) {
  const auto &kernel = kernels::reduceAddNorm;
  const Value input = use[kernel.input];
  const Value sum = use[kernel.sum];
  const Value normed = use[kernel.normed];
  for (auto [spec, value] : llvm::zip_equal(kernel.operands, use.operands))
    if (spec.isWeight())
      value = buffers.stack(value);
  const Value partial = buffers.readContiguous(input);
  const Value inbox = scatter(partial, RowSpace::Inbox);
  const Value buffer = buffers.newGatherBuffer(input, buffers.blockOrder());
  const auto reduceOwnRows = [&](KernelUse step) {
    steps.launch(steps.eachBlock(0), step.set(kernel.input, partial)
                                         .set(kernel.inbox, inbox)
                                         .set(kernel.bias, use[kernel.bias])
                                         .set(kernel.residual, buffers.at(use[kernel.residual])));
  };

  // A later all-reduce reads only a rank's own rows of its residual.
  const auto isLaterReduce = [](Operation *user) { return holdsAllReduce(user->getParentOp()); };
  if (normed && (!sum || llvm::all_of(sum.getUsers(), isLaterReduce))) {
    if (sum)
      buffers.set(sum, buffers.newBuffer(plan::Arena::Scratch, RowSpace::Shard, sum));
    reduceOwnRows(use.set(kernel.sum, buffers.at(sum)).set(kernel.normed, buffer));
    gather(normed, buffer);
    return;
  }

  reduceOwnRows(KernelUse(kernel).set(kernel.sum, buffer));
  gather(sum, buffer);
  if (!normed)
    return;
  const Value output = buffers.findOutput(sum);
  steps.launch(buffers.rowsOf(sum), use.set(kernel.input, buffer)
                                        .set(kernel.inbox, {})
                                        .set(kernel.bias, {})
                                        .set(kernel.residual, {})
                                        .set(kernel.sum, output)
                                        .set(kernel.normed, buffers.place(normed)));
  if (output)
    buffers.set(sum, output);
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
