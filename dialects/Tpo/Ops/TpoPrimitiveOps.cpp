// The verifiers of the primitives.
#include "Tpo/Ops/Shapes.h"
#include "Tpo/TpoOps.h"

#include <cmath>
#include <limits>

using namespace mlir;

namespace tpo {
namespace {

LogicalResult verifyDivides(Operation *op, StringRef divisorName, int64_t divisor, StringRef role,
                            Type tensor) {
  const int64_t width = getWidth(tensor);
  if (divisor > 0 && width % divisor == 0)
    return success();
  return op->emitOpError("expects ") << divisorName << ", " << divisor
                                     << ", to divide the width of its " << role << ", " << width;
}

} // namespace

LogicalResult TileOp::verify() {
  return verifyDivides(*this, "the length of its vector", getWidth(getVector().getType()), "result",
                       getType());
}

LogicalResult MeanOp::verify() {
  return verifyDivides(*this, "the width of its result", getWidth(getType()), "input",
                       getInput().getType());
}

LogicalResult RepeatOp::verify() {
  return verifyDivides(*this, "the width of its input", getWidth(getInput().getType()), "result",
                       getType());
}

LogicalResult ColumnsOp::verify() {
  const int64_t heads = getHeadsAttr().getInt();
  int64_t joined = 0;
  for (const Type type : getInputs().getTypes()) {
    if (failed(verifyDivides(*this, "heads", heads, "operand", type)))
      return failure();
    joined += getWidth(type) / heads;
  }
  for (const int64_t column : getTake())
    if (column < 0 || column >= joined)
      return emitOpError("takes column ")
             << column << " of a head that has " << joined << "; use 0 to " << joined - 1;
  return verifyWidth(*this, "result", getType(), heads * std::ssize(getTake()));
}

std::pair<Value, int64_t> ColumnsOp::getSource(int64_t column) {
  const ArrayRef<int64_t> take = getTake();
  const int64_t head = column / std::ssize(take);
  int64_t offset = take[column % take.size()];
  for (const Value input : getInputs()) {
    const int64_t headWidth = getWidth(input.getType()) / getHeadsAttr().getInt();
    if (offset < headWidth)
      return {input, (head * headWidth) + offset};
    offset -= headWidth;
  }
  llvm_unreachable("the verifier bounds the columns");
}

LogicalResult SinusoidOp::verify() {
  const auto fitsF32 = [](const APFloat &number) {
    return std::abs(number.convertToDouble()) <= std::numeric_limits<float>::max();
  };
  if (!fitsF32(getAmplitude()) ||
      !llvm::all_of(getFrequencies().getAsValueRange<FloatAttr>(), fitsF32))
    return emitOpError("expects its amplitude and frequencies to be finite as an f32");
  return verifyDivides(*this, "the count of its frequencies", std::ssize(getFrequencies()),
                       "result", getType());
}

} // namespace tpo
