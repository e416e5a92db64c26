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
  addGemm(first.getInput(), stack.weights, stack.biases, op.getResults(),
          /*transposesWeight=*/false);
}

void VariantExpander::expand(InputGradOp op) {
  addGemm(op.getOutputGrad(), op.getWeights(), {}, op->getResults(), /*transposesWeight=*/true);
}

void VariantExpander::addGemm(Value input, ValueRange weights, ValueRange biases,
                              ValueRange outputs, bool transposesWeight) {
  const auto &kernel = kernels::gemm;
  const bool isWhole = buffers.staysInTokenOrder(input);
  KernelUse use(kernel);
  use.set(kernel.input, isWhole ? buffers.at(input) : buffers.readContiguous(input))
      .set(kernel.weight, buffers.stack(weights))
      .set(kernel.bias, buffers.stack(biases))
      .set(kernel.output, isWhole ? buffers.place(outputs.front(), /*canScatter=*/true)
                                  : buffers.placeStack(outputs))
      .set(kernel.transposesWeight, transposesWeight);
  steps.launch(isWhole ? SmallVector<Rows>{{steps.window()}} : gemmRows(input, outputs.front()),
               use);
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

} // namespace tpo
