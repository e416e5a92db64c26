#include "Tpo/Ops/Shapes.h"

#include "Tpo/Layout.h"
#include "Tpo/TpoDialect.h"

#include <cmath>
#include <limits>

using namespace mlir;

namespace tpo {
namespace {

LogicalResult verifyWholeHeads(Operation *op, StringRef role, Value value, int64_t headDim) {
  const int64_t width = getWidth(value.getType());
  if (width % headDim == 0)
    return success();
  return op->emitOpError("expects head_dim = ")
         << headDim << " to divide the width of its " << role << ", " << width;
}

/// As in "1, 2 or 4".
std::string listAlternatives(ArrayRef<int64_t> numbers) {
  std::string text;
  for (auto [index, number] : llvm::enumerate(numbers)) {
    if (index > 0)
      text += index + 1 == numbers.size() ? " or " : ", ";
    text += std::to_string(number);
  }
  return text;
}

} // namespace

LogicalResult verifyWidth(Operation *op, StringRef role, Type tensor, int64_t expected) {
  const int64_t width = getWidth(tensor);
  if (width == expected)
    return success();
  return op->emitOpError("expects its ") << role << " to be " << expected << " wide, not " << width;
}

LogicalResult verifyNorm(Operation *op, Value input, Value weight, const APFloat &epsilon,
                         double offset) {
  const int64_t width = getWidth(input.getType());
  const int64_t run = getWidth(weight.getType());
  if (width % run != 0)
    return op->emitOpError("expects the length of its weight, ")
           << run << ", to divide the width of its input, " << width;
  if (!epsilon.isFinite() || epsilon.convertToDouble() < 0)
    return op->emitOpError("expects epsilon to be finite and not negative");
  if (!std::isfinite(offset))
    return op->emitOpError("expects offset to be finite");
  return success();
}

LogicalResult verifyRotary(Operation *op, Value input, int64_t headDim, int64_t rotaryDim,
                           const APFloat &base, RotaryScalingAttr scaling) {
  if (headDim % 2 != 0)
    return op->emitOpError("rotates pairs of columns, so head_dim must be even, not ") << headDim;
  if (rotaryDim % 2 != 0 || rotaryDim > headDim)
    return op->emitOpError("expects rotary_dim to be even and at most head_dim = ")
           << headDim << ", not " << rotaryDim;
  if (failed(verifyWholeHeads(op, "input", input, headDim)))
    return failure();
  if (!base.isFinite() || base.convertToDouble() <= 0)
    return op->emitOpError("expects base to be finite and positive");
  const int64_t pairs = (rotaryDim == 0 ? headDim : rotaryDim) / 2;
  const int64_t listed = scaling ? std::ssize(scaling.getValue().frequencies) : 0;
  if (listed != 0 && listed != pairs)
    return op->emitOpError("turns ") << pairs << " pairs of columns in a head, but lists " << listed
                                     << " frequencies; give one for each pair";
  return success();
}

LogicalResult verifyScores(Operation *op, FloatAttr scale, FloatAttr softCap) {
  using Limits = std::numeric_limits<float>;
  for (const auto &[name, attribute] :
       {std::pair("scale", scale), std::pair("soft_cap", softCap)}) {
    const double value = attribute ? attribute.getValueAsDouble() : 1;
    if (std::isnan(value) || value < Limits::min() || value > Limits::max())
      return op->emitOpError("expects ")
             << name << " to be a positive number that f32 can hold, not " << value;
  }
  return success();
}

LogicalResult verifyAttention(Operation *op, Value query, Value key, Value stats, int64_t headDim) {
  if (failed(verifyWholeHeads(op, "query", query, headDim)) ||
      failed(verifyWholeHeads(op, "key", key, headDim)))
    return failure();
  const int64_t heads = getWidth(query.getType()) / headDim;
  const int64_t kvHeads = getWidth(key.getType()) / headDim;
  if (heads % kvHeads != 0)
    return op->emitOpError("expects its ")
           << kvHeads << " KV heads to divide its " << heads << " query heads";
  // Larger units would deal a rank query heads whose KV head lies on another rank.
  if (const auto split = getFeatureSplit(query.getType()); split && split->unit != headDim)
    return op->emitOpError("is split head by head, not in units of ")
           << split->unit << "; use unit = " << headDim;
  if (stats && cast<StatsType>(stats.getType()).getHeads() != heads)
    return op->emitOpError("has ") << heads << " query heads; use !tpo.stats<" << heads << ">";
  return success();
}

LogicalResult verifyResultAndLayouts(ShardingOpInterface op) {
  if (failed(verifyWidth(op, "result", op->getResult(0).getType(),
                         getWidth(op->getOperand(0).getType()))))
    return failure();
  return verifyLayouts(op);
}

LogicalResult checkHeadSplit(Location loc, int64_t heads, int64_t kvHeads, int64_t tp) {
  const auto works = [&](int64_t ranks) {
    return heads % ranks == 0 && (kvHeads % ranks == 0 || ranks % kvHeads == 0);
  };
  if (works(tp))
    return success();

  SmallVector<int64_t> withoutCopies;
  SmallVector<int64_t> withCopies;
  for (int64_t ranks = 1; ranks <= TpoDialect::maxTp; ++ranks)
    if (works(ranks))
      (ranks <= kvHeads ? withoutCopies : withCopies).push_back(ranks);

  InFlightDiagnostic error = emitError(loc);
  if (heads % tp != 0)
    error << heads << " attention heads";
  else
    error << kvHeads << " KV heads";
  error << " cannot be split over tp=" << tp << "; use tp=" << listAlternatives(withoutCopies);
  if (!withCopies.empty())
    error << " (or " << listAlternatives(withCopies) << ", with copies of the KV heads)";
  return error;
}

} // namespace tpo
