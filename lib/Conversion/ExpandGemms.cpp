// A GEMM and its gradients take stacks of weights, and their rows follow the strategy's routes.
#include "Tpo/Stack.h"
#include "VariantExpander.h"
#include "kernels/gemm/Gemm.h"

using namespace mlir;

namespace tpo {

using plan::Rows;

void VariantExpander::expand(FusedGemmOp op) {
  auto first = cast<LinearOp>(op.getBody()->front());
  const Stack stack = getStack(first);
  addGemm({first.getInput(), stack.weights, stack.biases, stack.addends, op.getResults(),
           first.getScale()});
}

void VariantExpander::expand(InputGradOp op) {
  addGemm({op.getOutputGrad(), op.getWeights(), /*biases=*/{},
           op->getOperands().drop_front(1 + op.getWeights().size()), op->getResults(),
           op.getScale(), /*transposesWeight=*/true});
}

void VariantExpander::addGemm(const Product &product) {
  const Value output = product.outputs.front();
  const bool isWhole = buffers.staysInTokenOrder(product.input);
  const Value read = isWhole ? buffers.at(product.input) : buffers.readContiguous(product.input);
  const Value weight = buffers.stack(product.weights);
  const Value bias = buffers.stack(product.biases);
  const Value written =
      isWhole ? buffers.place(output, /*canScatter=*/true) : placeProduct(product.outputs);
  const auto useOf = [&](const auto &kernel) {
    KernelUse use(kernel);
    use.set(kernel.input, read).set(kernel.weight, weight).set(kernel.bias, bias);
    return use.set(kernel.output, written).set(kernel.transposesWeight, product.transposesWeight);
  };
  const bool isPlain = product.addends.empty() && product.scale == 1;
  const auto &scaled = kernels::scaledGemm;
  KernelUse use = isPlain ? useOf(kernels::gemm) : useOf(scaled);
  if (!isPlain)
    use.set(scaled.addend, readAddends(product.addends, getRowSpace(written)))
        .set(scaled.scale, product.scale);
  steps.launch(isWhole ? SmallVector<Rows>{{steps.window()}} : gemmRows(product.input, output),
               use);
}

Value VariantExpander::placeProduct(ValueRange outputs) {
  const Value output = outputs.front();
  auto user = output.hasOneUse() ? dyn_cast<LinearOp>(*output.user_begin()) : LinearOp();
  if (outputs.size() > 1 || !user || user.getAddend() != output)
    return buffers.placeStack(outputs);
  const Stack stack = getStack(user);
  if (stack.addends.size() == 1)
    return buffers.place(output);
  placedAddends.insert(output);
  buffers.set(output, steps.part(bufferOfAddends(stack.addends),
                                 llvm::find(stack.addends, output) - stack.addends.begin()));
  return buffers.at(output);
}

Value VariantExpander::bufferOfAddends(ValueRange addends) {
  Value &whole = addendBuffers[addends.front()];
  if (!whole)
    whole = buffers.newBuffer(plan::Arena::Scratch, buffers.naturalSpace(addends.front()), addends);
  return whole;
}

Value VariantExpander::readAddends(ValueRange addends, plan::RowSpace space) {
  if (addends.size() < 2)
    return addends.empty() ? Value() : buffers.readIn(addends.front(), space);
  const Value whole = bufferOfAddends(addends);
  for (auto [index, addend] : llvm::enumerate(addends))
    if (!placedAddends.contains(addend))
      buffers.copy(addend, steps.part(whole, index));
  return whole;
}

SmallVector<Rows> VariantExpander::gemmRows(Value input, Value output) const {
  const bool gathers = gathered.contains(input);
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

void VariantExpander::expand(WeightGradOp op) {
  const plan::RowSpace space = buffers.staysInTokenOrder(op.getOutputGrad())
                                   ? plan::RowSpace::Tokens
                                   : buffers.naturalSpace(op.getInput());
  const Value outputGrad = buffers.readIn(op.getOutputGrad(), space);
  const Value input = buffers.readIn(op.getInput(), space);
  const Rows rows{steps.window(), isShard(op.getInput()) ? 0 : Rows::allShards};
  const bool isShare =
      getPlacement(op.getInput().getType()) == Placement::Partial ||
      getPlacement(getParts(op.getOutputGrad().getType()).front()) == Placement::Partial;
  const auto &kernel = kernels::weightGrad;
  steps.launch(rows, KernelUse(kernel)
                         .set(kernel.outputGrad, outputGrad)
                         .set(kernel.input, input)
                         .set(kernel.weight, buffers.stack(op.getWeights()))
                         .set(kernel.scale, op.getScale())
                         .set(kernel.isShare, isShare));
}

void VariantExpander::expand(GroupedWeightGradOp op) {
  KernelUse use = op.getKernelUse();
  for (auto [spec, value] : llvm::zip_equal(use.kernel->operands, use.operands))
    value = spec.isWeight() ? buffers.stack(value) : buffers.readContiguous(value);
  steps.launch(Rows{steps.window()}, use);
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

} // namespace tpo
