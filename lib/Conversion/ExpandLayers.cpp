#include "VariantExpander.h"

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
  for (const Rows rows : isWhole ? SmallVector<Rows>{{steps.window()}} : rowsOf(gemm))
    steps.add<sched::GemmOp>(rows, input, weight, bias, output, gemm.transposes, /*joins=*/false,
                             /*spareSms=*/0U);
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
      own.sum = buffers.newBuffer(sched::Arena::Scratch, RowSpace::Shard, combine.sum);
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
  const Value addend = buffers.stack(bias);
  const Value weight = buffers.stack(norm.weight);
  const Value normBias = buffers.stack(norm.bias);
  for (const Rows rows : blocks)
    if (views.inbox)
      steps.add<sched::ReduceOp>(rows, views.input, views.inbox, addend, views.residual, views.sum,
                                 weight, normBias, norm.epsilon, norm.isCentered, views.normed);
    else
      steps.add<sched::CombineOp>(rows, views.input, addend, views.residual, views.sum, weight,
                                  normBias, norm.epsilon, norm.isCentered, views.normed);
}

void VariantExpander::expand(const HeadsKernel &heads) {
  MLIRContext *context = steps.getLoc().getContext();
  SmallVector<Attribute> sections;
  SmallVector<Value> inputs;
  SmallVector<Value> norms;
  SmallVector<Value> results;
  for (const HeadsKernel::Section &section : heads.sections)
    inputs.push_back(buffers.at(section.input));
  for (auto [input, norm, rotary, output] : heads.sections) {
    sections.push_back(getSection(context, norm, rotary));
    if (norm)
      norms.push_back(buffers.stack(norm.getWeight()));
    results.push_back(buffers.place(output, /*canScatter=*/true));
  }
  for (const Rows rows : buffers.rowsOf(heads.sections.front().output))
    steps.add<sched::HeadsOp>(rows, static_cast<uint64_t>(heads.headDim),
                              ArrayAttr::get(context, sections), ValueRange(inputs),
                              ValueRange(norms), ValueRange(results));
}

void VariantExpander::expand(ActivateOp op) {
  const Value input = buffers.readContiguous(op.getInput());
  const Value multiplier = buffers.readContiguous(op.getMultiplier());
  const Value output = buffers.place(op);
  for (const Rows rows : buffers.rowsOf(op))
    steps.add<sched::ActivateOp>(rows, static_cast<sched::Activation>(op.getFunction()), input,
                                 multiplier, output);
}

void VariantExpander::expand(AttentionOp op) {
  const Value output = buffers.place(op.getResult());
  steps.add<sched::AttentionOp>(Rows(), op.getHeadDim(), op.getWindow(), buffers.at(op.getQuery()),
                                buffers.at(op.getKey()), buffers.at(op.getValue()), output,
                                buffers.place(op.getStats()));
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
      steps.buffer(sched::Arena::Shared, shape, name.empty() ? "" : name.str() + ".inbox");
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
