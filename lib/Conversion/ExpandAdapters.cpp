// A GEMM and both halves of its adapters become one step.
#include "Tpo/Stack.h"
#include "VariantExpander.h"
#include "kernels/gemm/AdaptedGemm.h"

using namespace mlir;

namespace tpo {
namespace {

/// What `value` is, if it has only passed through a tuple.
Value lookThroughTuple(Value value) {
  auto unpack = value.getDefiningOp<UnpackOp>();
  auto pack = unpack ? unpack.getInput().getDefiningOp<PackOp>() : PackOp();
  return pack ? pack->getOperand(cast<OpResult>(value).getResultNumber()) : value;
}

LinearOp firstLinearOf(FusedGemmOp op) { return cast<LinearOp>(op.getBody()->front()); }

/// Whether it has no bias and no addend.
bool isBareProduct(FusedGemmOp op) {
  return op.getBody()->getOperations().size() == op->getNumResults() + 1 &&
         !firstLinearOf(op).getAddend();
}

} // namespace

std::optional<VariantExpander::AdaptedProduct> VariantExpander::matchAdapters(FusedGemmOp op) {
  LinearOp first = firstLinearOf(op);
  const Stack stack = getStack(first);
  if (stack.addends.empty() || stack.addends.size() > plan::maxAdapterParts ||
      first.getScale() != 1)
    return std::nullopt;
  AdaptedProduct found{.input = first.getInput(),
                       .weights = stack.weights,
                       .biases = stack.biases,
                       .outputs = op.getResults(),
                       .ops = {op}};
  for (const Value addend : stack.addends) {
    auto up = addend.getDefiningOp<FusedGemmOp>();
    if (!up || !up->hasOneUse() || up->getNumResults() != 1 || !isBareProduct(up) ||
        firstLinearOf(up).getScale() != 1)
      return std::nullopt;
    found.ups.push_back(firstLinearOf(up).getWeight());
    found.lows.push_back(lookThroughTuple(firstLinearOf(up).getInput()));
    found.ops.push_back(up);
  }
  auto down = found.lows.front().getDefiningOp<FusedGemmOp>();
  if (!down || !llvm::equal(down.getResults(), found.lows) || !isBareProduct(down) ||
      firstLinearOf(down).getInput() != found.input)
    return std::nullopt;
  found.downs = getStack(firstLinearOf(down)).weights;
  found.scale = firstLinearOf(down).getScale();
  found.ops.push_back(down);
  return found;
}

std::optional<VariantExpander::AdaptedProduct> VariantExpander::matchAdapters(InputGradOp op) {
  auto down = op.getAddend() ? op.getAddend().getDefiningOp<InputGradOp>() : InputGradOp();
  if (!down || !down->hasOneUse() || down.getAddend() || down.getScale() != 1 ||
      op.getScale() != 1 || op.getWeights().size() > plan::maxAdapterParts ||
      down.getWeights().size() != op.getWeights().size())
    return std::nullopt;
  AdaptedProduct found{.input = op.getOutputGrad(),
                       .weights = op.getWeights(),
                       .downs = down.getWeights(),
                       .lows = {down.getOutputGrad()},
                       .outputs = {op.getResult()},
                       .transposesWeight = true,
                       .ops = {op, down}};
  if (auto pack = down.getOutputGrad().getDefiningOp<PackOp>())
    found.lows = pack->getOperands();
  const auto isPartOfInput = [&](Value value, size_t index) {
    auto unpack = value.getDefiningOp<UnpackOp>();
    if (found.lows.size() == 1)
      return value == found.input;
    return unpack && unpack.getInput() == found.input && unpack->getResult(index) == value;
  };
  for (auto [index, low] : llvm::enumerate(found.lows)) {
    auto up = low.getDefiningOp<InputGradOp>();
    if (!up || up.getAddend() || up.getWeights().size() != 1 ||
        !isPartOfInput(up.getOutputGrad(), index) || (index > 0 && up.getScale() != found.scale))
      return std::nullopt;
    found.scale = up.getScale();
    found.ups.push_back(up.getWeights().front());
    found.ops.push_back(up);
  }
  return found;
}

void VariantExpander::findAdapters() {
  for (Operation &op : source.front()) {
    std::optional<AdaptedProduct> found;
    if (auto linears = dyn_cast<FusedGemmOp>(op))
      found = matchAdapters(linears);
    else if (auto gradient = dyn_cast<InputGradOp>(op))
      found = matchAdapters(gradient);
    if (!found || llvm::any_of(found->ops, [&](Operation *each) { return adapted.contains(each); }))
      continue;
    adapted.insert_range(found->ops);
    // All that it reads is there before its first op, and something may read `low` right after.
    Operation *first = *llvm::min_element(found->ops, std::mem_fn(&Operation::isBeforeInBlock));
    adaptedProducts.try_emplace(first, std::move(*found));
  }
}

void VariantExpander::addAdaptedGemm(const AdaptedProduct &product) {
  const auto &kernel = kernels::adaptedGemm;
  KernelUse use(kernel);
  use.set(kernel.input, buffers.readContiguous(product.input))
      .set(kernel.weight, buffers.stack(product.weights))
      .set(kernel.bias, buffers.stack(product.biases))
      .set(kernel.down, buffers.stack(product.downs))
      .set(kernel.low, placeLow(product.lows))
      .set(kernel.output, placeProduct(product.outputs))
      .set(kernel.transposesWeight, product.transposesWeight)
      .set(kernel.scale, product.scale);
  for (auto [weight, operand] : llvm::zip_first(product.ups, kernel.ups))
    use.set(operand, buffers.stack(weight));
  steps.launch(gemmRows(product.input, product.outputs.front()), use);
}

// An epilogue writes to scratch while its GEMM still reads `low`, which must then lie elsewhere.
Value VariantExpander::placeLow(ValueRange lows) {
  Value whole = lows.size() == 1 ? lows.front() : Value();
  for (Operation *user : lows.front().getUsers())
    if (isa<PackOp>(user) && llvm::equal(user->getOperands(), lows))
      whole = user->getResult(0);
  if (!steps.isDirect() || (whole && buffers.findOutput(whole)))
    return buffers.placeStack(lows);
  const Value buffer =
      buffers.newBuffer(plan::Arena::Shared, buffers.naturalSpace(lows.front()), lows);
  if (whole)
    buffers.set(whole, buffer);
  if (whole && lows.size() > 1)
    return buffers.placeStack(lows);
  if (!whole)
    for (auto [index, low] : llvm::enumerate(lows))
      buffers.set(low, steps.part(buffer, index));
  return buffer;
}

} // namespace tpo
