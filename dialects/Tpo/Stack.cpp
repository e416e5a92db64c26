#include "Tpo/Stack.h"

using namespace mlir;

namespace tpo {
namespace {

bool canStack(LinearOp linear) { return getPlacement(linear.getType()) != Placement::Partial; }

bool haveOneForm(LinearOp lhs, LinearOp rhs) {
  return lhs.getScale() == rhs.getScale() && !lhs.getAddend() == !rhs.getAddend();
}

SmallVector<LinearOp, 3> findMembers(LinearOp member) {
  if (!canStack(member))
    return {member};
  SmallVector<LinearOp, 3> members;
  for (Operation *user : member.getInput().getUsers())
    if (auto linear = dyn_cast<LinearOp>(user); linear && linear.getInput() == member.getInput() &&
                                                user->getBlock() == member->getBlock() &&
                                                linear.getStack() == member.getStack() &&
                                                canStack(linear) && haveOneForm(linear, member))
      members.push_back(linear);
  llvm::sort(members, [](LinearOp lhs, LinearOp rhs) { return lhs->isBeforeInBlock(rhs); });
  return members;
}

} // namespace

BiasOp getOwnBias(LinearOp linear) {
  return linear->hasOneUse() ? dyn_cast<BiasOp>(*linear->user_begin()) : BiasOp();
}

Stack getStack(LinearOp member) {
  Stack stack{.linears = findMembers(member)};
  const bool isBiased = llvm::all_of(stack.linears, getOwnBias);
  for (LinearOp linear : stack.linears) {
    stack.weights.push_back(linear.getWeight());
    stack.outputs.push_back(isBiased ? getOwnBias(linear).getResult() : linear.getResult());
    if (linear.getAddend())
      stack.addends.push_back(linear.getAddend());
    if (isBiased)
      stack.biases.push_back(getOwnBias(linear).getBias());
  }
  return stack;
}

std::optional<Stack> findStack(Value value) {
  auto bias = value.getDefiningOp<BiasOp>();
  auto linear = (bias ? bias.getInput() : value).getDefiningOp<LinearOp>();
  if (!linear)
    return std::nullopt;
  Stack stack = getStack(linear);
  if (!llvm::is_contained(stack.outputs, value))
    return std::nullopt;
  return stack;
}

} // namespace tpo
