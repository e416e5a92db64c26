// Each op's derivative. An op without effects is written whether or not it is needed, since what
// stays unused is removed later.
#include "Tpo/Interfaces/Adjoints.h"
#include "Tpo/Stack.h"
#include "Tpo/TpoOps.h"

using namespace mlir;

namespace tpo {
namespace {

void differentiateNorm(Adjoints &adjoints, Value result, Value input, Value weight, Value bias,
                       const APFloat &epsilon, bool isCentered, double offset) {
  const Value outputGrad = adjoints.sum(result);
  adjoints.add(input, adjoints.create<NormGradOp>(outputGrad.getType(), outputGrad,
                                                  adjoints.ownRows(input), weight, bias, epsilon,
                                                  isCentered, offset));
}

bool isColumnParallelOn(Value input, Operation *op) {
  auto linear = dyn_cast<LinearOp>(op);
  return linear && linear.getInput() == input &&
         getPlacement(linear.getType()) == Placement::Split1;
}

/// Whether `linear` is the first half of an adapter beside a column-parallel linear. Its gradient
/// can stay a partial sum, since that of its input is reduced anyway.
bool sharesReduction(LinearOp linear) {
  // The backward pass, which is being written, reads it too.
  const auto suits = [&](Operation *user) {
    return user->getBlock() != linear->getBlock() || isColumnParallelOn(linear, user);
  };
  const Value input = linear.getInput();
  return getPlacement(linear.getType()) == Placement::Replicated &&
         llvm::all_of(linear->getUsers(), suits) &&
         llvm::any_of(input.getUsers(),
                      [&](Operation *user) { return isColumnParallelOn(input, user); });
}

} // namespace

/// The first linear of a stack is the last to have its turn, and stands for them all.
void LinearOp::differentiate(Adjoints &adjoints) {
  const Stack stack = tpo::getStack(*this);
  if (stack.linears.front() != *this)
    return;
  const bool isColumnParallel = getPlacement(getType()) == Placement::Split1;
  const bool isRowParallel = getPlacement(getType()) == Placement::Partial;
  const bool staysPartial = llvm::all_of(stack.linears, sharesReduction);
  const bool takesPartial = getPlacement(getInput().getType()) == Placement::Partial;

  const auto parts = llvm::map_to_vector(stack.linears, [&](LinearOp linear) {
    if (staysPartial)
      return adjoints.partialSum(linear);
    return isRowParallel ? adjoints.replicatedSum(linear) : adjoints.sum(linear);
  });
  const Value outputGrad =
      parts.size() == 1 ? parts.front() : adjoints.create<PackOp>(ValueRange(parts)).getResult();
  // The adapters read the tuple, so that each part has one reader, and is written into it.
  ValueRange ofAddends = parts;
  if (stack.addends.size() > 1)
    ofAddends = adjoints.create<UnpackOp>(outputGrad).getResults();
  for (auto [addend, part] : llvm::zip(stack.addends, ofAddends))
    adjoints.add(addend, part);
  const bool takesAllRows = isColumnParallel || staysPartial;
  const Value input = takesAllRows ? getInput() : adjoints.ownRows(getInput());
  Type inputGradType = input.getType();
  if (takesAllRows || takesPartial)
    inputGradType =
        withPlacement(inputGradType, takesPartial ? Placement::Replicated : Placement::Partial);

  adjoints.add(getInput(), adjoints.create<InputGradOp>(inputGradType, outputGrad, stack.weights,
                                                        /*addend=*/Value(), getScale()));
  if (adjoints.isNeeded(getWeight()))
    adjoints.create<WeightGradOp>(outputGrad, input, stack.weights, getScale());
  if (!stack.biases.empty() && adjoints.isNeeded(stack.biases.front()))
    adjoints.create<BiasGradOp>(outputGrad, stack.biases);
}

void BiasOp::differentiate(Adjoints &adjoints) {
  const Value outputGrad = adjoints.sum(getResult());
  adjoints.add(getInput(), outputGrad);
  if (adjoints.isNeeded(getBias()) && !findStack(getResult()))
    adjoints.create<BiasGradOp>(outputGrad, ValueRange(getBias()));
}

void AddOp::differentiate(Adjoints &adjoints) {
  const Value outputGrad = adjoints.sum(getResult());
  adjoints.add(getLhs(), outputGrad);
  adjoints.add(getRhs(), outputGrad);
}

void RmsNormOp::differentiate(Adjoints &adjoints) {
  differentiateNorm(adjoints, getResult(), getInput(), getWeight(), /*bias=*/Value(), getEpsilon(),
                    /*isCentered=*/false, getOffset());
}

void LayerNormOp::differentiate(Adjoints &adjoints) {
  differentiateNorm(adjoints, getResult(), getInput(), getWeight(), getBias(), getEpsilon(),
                    /*isCentered=*/true, /*offset=*/0);
}

void RotaryOp::differentiate(Adjoints &adjoints) {
  const Value outputGrad = getPlacement(getType()) == Placement::Replicated
                               ? adjoints.replicatedSum(getResult())
                               : adjoints.sum(getResult());
  adjoints.add(getInput(),
               adjoints.create<RotaryGradOp>(getType(), outputGrad, getSequences(),
                                             getHeadDimAttr(), getBaseAttr(), getScalingAttr(),
                                             getRotaryDimAttr(), getInterleavedAttr()));
}

void AttentionOp::differentiate(Adjoints &adjoints) {
  const Value outputGrad = adjoints.sum(getResult());
  const Type queryType = getQuery().getType();
  const Type keyType = getKey().getType();

  OpBuilder forward(*this);
  const Type statsType =
      forward.getType<StatsType>(getWidth(queryType) / getHeadDimAttr().getInt());
  auto withStats = AttentionOp::create(forward, getLoc(), TypeRange{queryType, statsType},
                                       getOperands(), getProperties());
  auto gradients = adjoints.create<AttentionGradOp>(
      queryType, keyType, keyType, outputGrad, getQuery(), getKey(), getValue(),
      withStats.getResult(), withStats.getStats(), getSequences(), getHeadDim(), getWindow(),
      getScaleAttr(), getSoftCapAttr(), getCausal());
  for (auto [operand, gradient] : llvm::zip(getOperands(), gradients.getResults()))
    adjoints.add(operand, gradient);

  getResult().replaceAllUsesWith(withStats.getResult());
  erase();
}

void EmbeddingOp::differentiate(Adjoints &adjoints) {
  adjoints.create<EmbeddingGradOp>(adjoints.replicatedSum(getResult()), getTable(), getIds(),
                                   getPaddingAttr());
}

void PositionsOp::differentiate(Adjoints &adjoints) {
  adjoints.create<PositionsGradOp>(adjoints.sum(getResult()), getTable(), getSequences());
}

void CrossEntropyOp::differentiate(Adjoints &adjoints) {
  adjoints.add(getLogits(),
               adjoints.create<CrossEntropyGradOp>(getLogits().getType(), getLogits(), getLabels(),
                                                   getResult(), adjoints.sum(getResult())));
}

/// Every token's loss has the same gradient, so that of the totals stands for them all.
void LossSumOp::differentiate(Adjoints &adjoints) { adjoints.pass(getResult(), getLosses()); }

} // namespace tpo
