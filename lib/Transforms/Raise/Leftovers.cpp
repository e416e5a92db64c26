#include "Leftovers.h"

#include "Primitives.h"
#include "kernels/map/Program.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "llvm/ADT/TypeSwitch.h"
#include "llvm/Support/FormatVariadic.h"

using namespace mlir;

namespace tpo::raising {
namespace {

/// A map could have computed it, had the primitives that read it been raised.
bool isLeftForOthers(Operation *op) {
  const bool isFoldedIntoMaps =
      isUniform(op->getResult(0)) || (isa<arith::CmpFOp>(op) && isMappable(op));
  return isFoldedIntoMaps && llvm::all_of(op->getUsers(), isPrimitive);
}

/// Completes "no kernel ...".
std::string describeElementwise(Operation *op) {
  if (isUniform(op->getResult(0)))
    return "makes an activation from constants and weights alone";
  if (auto compare = dyn_cast<arith::CmpFOp>(op); compare && isMappable(op))
    return "stores the result of a comparison";
  if (isMappable(op))
    return llvm::formatv("computes an element-wise function of more than {0} vectors or {1} ops",
                         scalar::maxVectors, scalar::maxOps);
  if (isa<arith::SelectOp>(op))
    return "selects by anything but one comparison of activations";
  std::string name = op->getName().getStringRef().str();
  if (auto compare = dyn_cast<arith::CmpFOp>(op))
    name += " " + stringifyEnum(compare.getPredicate()).str();
  return llvm::formatv("computes '{0}' as a {1}", name, op->getResult(0).getType());
}

/// Completes "no kernel ...".
std::string describeLeftover(Operation *op) {
  const auto widthOf = [](Value value) { return getWidth(value.getType()); };
  return TypeSwitch<Operation *, std::string>(op)
      .Case([&](MeanOp mean) {
        return llvm::formatv("takes the mean of {0} columns, except in a norm with a weight",
                             widthOf(mean.getInput()) / widthOf(mean))
            .str();
      })
      .Case([&](RepeatOp repeat) {
        return llvm::formatv("repeats a column {0} times, except in a norm with a weight",
                             widthOf(repeat) / widthOf(repeat.getInput()))
            .str();
      })
      .Case([](ColumnsOp) {
        return "slices, joins or reorders columns, except in a rotary embedding";
      })
      .Case([](SinusoidOp sinusoid) {
        return llvm::formatv("takes the {0} of positions, except in a rotary embedding",
                             sinusoid.getSine() ? "sine" : "cosine")
            .str();
      })
      .Case([&](TileOp tile) {
        if (getRowVector(tile))
          return describeElementwise(tile);
        return llvm::formatv("repeats a vector of {0} along a row of {1}, except in an RMS norm",
                             widthOf(tile.getVector()), widthOf(tile))
            .str();
      })
      .Default(describeElementwise);
}

} // namespace

LogicalResult reportLeftovers(func::FuncOp function) {
  LogicalResult result = success();
  for (Operation &op : function.getOps())
    if (isPrimitive(&op) && !isLeftForOthers(&op))
      result = emitError(op.getLoc(), "no kernel ")
               << describeLeftover(&op) << "; use a custom call";
  return result;
}

} // namespace tpo::raising
