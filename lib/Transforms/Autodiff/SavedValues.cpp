#include "SavedValues.h"

#include "Tpo/Stack.h"
#include "Transforms/Graph.h"

using namespace mlir;

namespace tpo {
namespace {

class Saver {
public:
  Saver(func::FuncOp forward, func::FuncOp backward)
      : forward(forward), backward(backward), builder(forward.getContext()),
        returned(forward.front().getTerminator()) {
    forward.getAllResultAttrs(resultAttributes);
    backward.getAllArgAttrs(argumentAttributes);
    for (const BlockArgument argument : forward.getArguments())
      atHand[argument] = forward.getArgAttrDict(argument.getArgNumber());
    for (auto [result, attributes] : llvm::zip_equal(returned->getOperands(), resultAttributes))
      atHand.try_emplace(result, attributes);
  }

  void run() {
    for (Operation *op : llvm::to_vector(llvm::make_pointer_range(backward.front())))
      for (OpOperand &operand : op->getOpOperands())
        if (operand.get().getParentBlock() == &forward.front())
          operand.set(bringOver(operand.get(), op));
    updateFunctionType(forward);
    forward.setAllResultAttrs(resultAttributes);
    updateFunctionType(backward);
    backward.setAllArgAttrs(argumentAttributes);
  }

private:
  Value bringOver(Value value, Operation *user) {
    if (auto parameter = value.getDefiningOp<ParameterOp>()) {
      builder.setInsertionPoint(user);
      Value &copy = copies[value];
      if (!copy)
        copy = builder.clone(*parameter)->getResult(0);
      return copy;
    }
    // A stack's outputs share a buffer, which is saved whole. Attention and the loss read buffers
    // of their own.
    if (!atHand.contains(value) && !needsWholeBatch(user) && !isa<CrossEntropyGradOp>(user))
      if (const std::optional<Stack> stack = findStack(value); stack && stack->outputs.size() > 1) {
        if (!parts.contains(value))
          saveStack(*stack, user);
        return parts.at(value);
      }
    return pass(value);
  }

  void saveStack(const Stack &stack, Operation *user) {
    const Value last = *llvm::max_element(stack.outputs, [](Value lhs, Value rhs) {
      return lhs.getDefiningOp()->isBeforeInBlock(rhs.getDefiningOp());
    });
    builder.setInsertionPointAfterValue(last);
    const Value packed = pass(PackOp::create(builder, last.getLoc(), ValueRange(stack.outputs)));
    builder.setInsertionPoint(user);
    auto unpacked = UnpackOp::create(builder, last.getLoc(), packed);
    for (auto [output, part] : llvm::zip_equal(stack.outputs, unpacked.getResults()))
      parts[output] = part;
  }

  /// The argument of the backward pass that stands for `value`.
  Value pass(Value value) {
    Value &argument = copies[value];
    if (!argument) {
      argumentAttributes.push_back(atHand.contains(value) ? atHand.at(value) : save(value));
      argument = backward.front().addArgument(value.getType(), value.getLoc());
    }
    return argument;
  }

  DictionaryAttr save(Value value) {
    returned->insertOperands(returned->getNumOperands(), value);
    return resultAttributes.emplace_back(builder.getDictionaryAttr(
        {{TpoDialect::nameAttrName, builder.getStringAttr("saved." + Twine(savedCount++))},
         {TpoDialect::savedAttrName, builder.getUnitAttr()}}));
  }

  func::FuncOp forward;
  func::FuncOp backward;
  OpBuilder builder;
  Operation *returned;
  /// Set once at the end, since each change to a function's attributes copies them all.
  SmallVector<DictionaryAttr> resultAttributes;
  SmallVector<DictionaryAttr> argumentAttributes;
  /// The forward's inputs and results, which the caller passes again, with their attributes.
  DenseMap<Value, DictionaryAttr> atHand;
  DenseMap<Value, Value> copies;
  /// For an output of a saved stack, its part of the tuple.
  DenseMap<Value, Value> parts;
  unsigned savedCount = 0;
};

} // namespace

void saveValues(func::FuncOp forward, func::FuncOp backward) { Saver(forward, backward).run(); }

} // namespace tpo
