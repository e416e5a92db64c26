#include "BufferAssignment.h"

#include "kernels/copy/Copy.h"

using namespace mlir;

namespace tpo {

using plan::RowSpace;

BufferAssignment::BufferAssignment(func::FuncOp source, ExpandedFunction &function,
                                   StepBuilder &steps)
    : function(function), steps(steps), returned(source.getBody().front().getTerminator()),
      outputs(function.op.getBuffers().drop_front(function.op.getInputCount())) {
  const auto *input = function.op.getBuffers().begin();
  for (const Value argument : source.getArguments())
    if (isData(argument.getType()))
      views[argument] = *input++;
}

SmallVector<plan::Rows> BufferAssignment::rowsOf(Value value) const {
  return steps.eachBlock(isShard(value) ? 0 : plan::Rows::allShards);
}

RowSpace BufferAssignment::blockOrder() const {
  return steps.blocks() == 1 || steps.isFlowing() ? RowSpace::Tokens : RowSpace::Blocks;
}

RowSpace BufferAssignment::naturalSpace(Value value) const {
  return isShard(value) ? RowSpace::Shard : blockOrder();
}

bool BufferAssignment::liesIn(Value view, RowSpace space) const {
  const auto canonical = [&](RowSpace any) { return any == RowSpace::Blocks ? blockOrder() : any; };
  return canonical(getRowSpace(view)) == canonical(space);
}

Value BufferAssignment::readIn(Value value, RowSpace space) {
  if (!value || liesIn(at(value), space))
    return at(value);
  Value &moved = copies[{value, space}];
  if (!moved) {
    moved = newBuffer(plan::Arena::Scratch, space, value, ".reordered");
    copy(value, moved);
  }
  return moved;
}

Value BufferAssignment::readContiguous(Value value) {
  return value && isShard(value) ? at(value) : readIn(value, blockOrder());
}

Value BufferAssignment::findOutput(Value value, bool canScatter) const {
  for (auto [result, output] : llvm::zip_equal(returned->getOperands(), outputs))
    if (result == value && (canScatter || liesIn(output, naturalSpace(value))))
      return output;
  return {};
}

Value BufferAssignment::place(Value value, bool canScatter) {
  if (!value)
    return {};
  const auto openPart = llvm::find_if(value.getUses(), [&](OpOperand &use) {
    return isa<PackOp>(use.getOwner()) && !filledParts.contains(&use);
  });
  Value view;
  if (isUsedBy<AllGatherOp>(value))
    view = gatherBuffers[value] = placeGather(value);
  else if (const Value output = findOutput(value, canScatter))
    view = output;
  else if (openPart != value.use_end())
    view = placeInPack(*openPart);
  else
    view = newBuffer(steps.isDirect() && isUsedBy<ReduceScatterOp, AllReduceOp>(value)
                         ? plan::Arena::Shared
                         : plan::Arena::Scratch,
                     naturalSpace(value), value,
                     getPlacement(value.getType()) == Placement::Partial ? ".partial" : "");
  return views[value] = view;
}

Value BufferAssignment::placeInPack(OpOperand &part) {
  filledParts.insert(&part);
  const Value pack = part.getOwner()->getResult(0);
  return steps.part(views.contains(pack) ? at(pack) : place(pack), part.getOperandNumber());
}

Value BufferAssignment::placeStack(ValueRange values) {
  if (values.size() == 1)
    return place(values.front());
  for (Operation *user : values.front().getUsers())
    if (auto pack = dyn_cast<PackOp>(user); pack && llvm::equal(pack->getOperands(), values)) {
      for (OpOperand &part : pack->getOpOperands())
        set(part.get(), placeInPack(part));
      return at(pack);
    }
  const Value whole = newBuffer(plan::Arena::Scratch, naturalSpace(values.front()), values);
  for (auto [index, value] : llvm::enumerate(values))
    set(value, steps.part(whole, index));
  return whole;
}

Value BufferAssignment::newBuffer(plan::Arena arena, RowSpace space, ValueRange values,
                                  StringRef suffix) {
  return steps.buffer(arena, getShape(values.getTypes(), space, steps.dtype()),
                      nameOf(values, suffix));
}

Value BufferAssignment::newGatherBuffer(Value value, RowSpace space) {
  return newBuffer(steps.tp() > 1 ? plan::Arena::Shared : plan::Arena::Scratch, space, value,
                   ".gathered");
}

bool BufferAssignment::staysInTokenOrder(Value value) const {
  const auto isInTokenOrder = [](Value view) {
    return view && getRowSpace(view) == RowSpace::Tokens;
  };
  const auto needsNoBlocks = [&](Operation *user) {
    if (auto gradient = dyn_cast<WeightGradOp>(user))
      return gradient.getOutputGrad() == value && isa<BlockArgument>(gradient.getInput()) &&
             isInTokenOrder(at(gradient.getInput()));
    auto gradient = dyn_cast<InputGradOp>(user);
    return gradient && gradient.getOutputGrad() == value && gradient->hasOneUse() &&
           isInTokenOrder(findOutput(gradient, /*canScatter=*/true));
  };
  return blockOrder() == RowSpace::Blocks && !steps.isDirect() &&
         value.getDefiningOp<AllGatherOp>() && isUsedBy<WeightGradOp>(value) &&
         llvm::all_of(value.getUsers(), needsNoBlocks);
}

Value BufferAssignment::placeGather(Value shard) {
  const Value gathered = llvm::find_if(shard.getUsers(), llvm::IsaPred<AllGatherOp>)->getResult(0);
  // With no peer to write to it, the buffer need not be shared, and can be the output itself.
  if (const Value output = findOutput(gathered); output && steps.tp() == 1)
    return output;
  return newGatherBuffer(shard, staysInTokenOrder(gathered) ? RowSpace::Tokens : blockOrder());
}

Value BufferAssignment::takeGatherBuffer(Value shard) {
  if (const Value written = std::exchange(gatherBuffers[shard], {}))
    return written;
  const Value buffer = placeGather(shard);
  copy(shard, buffer);
  return buffer;
}

void BufferAssignment::copy(Value value, Value output) {
  const auto &kernel = kernels::copy;
  steps.launch(rowsOf(value),
               KernelUse(kernel).set(kernel.input, at(value)).set(kernel.output, output));
}

void BufferAssignment::fill(PackOp pack) {
  for (OpOperand &part : pack->getOpOperands())
    if (!filledParts.contains(&part))
      copy(part.get(), placeInPack(part));
}

void BufferAssignment::fillOutputs() {
  for (auto [value, output] : llvm::zip_equal(returned->getOperands(), outputs))
    if (at(value) != output) {
      steps.setLoc(getYielded(value).getLoc());
      copy(value, output);
    }
}

Value BufferAssignment::stack(ValueRange weights) {
  if (weights.empty() || !weights.front())
    return {};
  const auto numbers = llvm::map_to_vector<3>(
      weights, [](Value weight) { return cast<BlockArgument>(weight).getArgNumber(); });
  if (const auto *known = llvm::find(function.weights, numbers); known != function.weights.end())
    return function.op.getWeights()[known - function.weights.begin()];
  function.weights.push_back(numbers);
  const plan::WeightShape shape = getWeightShape(weights.getTypes(), steps.dtype());
  return function.op.getBody()->addArgument(
      sched::WeightType::get(function.op.getContext(), shape.parts, shape.columns, shape.element),
      steps.getLoc());
}

} // namespace tpo
