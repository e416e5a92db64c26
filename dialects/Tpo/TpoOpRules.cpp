// Each compute op's sharding rule.
#include "Tpo/TpoOps.h"

using namespace mlir;

namespace tpo {
namespace {

using enum Placement;

/// The rule of an op whose `operands` tensors all have the placement of its result.
ShardingRule elementwiseRule(unsigned operands, ArrayRef<Placement> placements) {
  ShardingRule rule;
  for (const Placement placement : placements)
    rule.signatures.push_back({SmallVector<Placement, 3>(operands, placement), placement});
  return rule;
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

ShardingRule LinearOp::getShardingRule() {
  return {.signatures = {{{Replicated, Split0}, Split1},
                         {{Split1, Split1}, Partial},
                         {{Replicated, Replicated}, Replicated},
                         {{Split0, Replicated}, Split0}}};
}

ShardingRule BiasOp::getShardingRule() {
  return {.signatures = {{{Replicated, Replicated}, Replicated},
                         {{Split0, Replicated}, Split0},
                         {{Split1, Split0}, Split1}}};
}

ShardingRule AddOp::getShardingRule() {
  return elementwiseRule(2, {Replicated, Split0, Split1, Partial});
}

ShardingRule RmsNormOp::getShardingRule() {
  return {.signatures = {{{Replicated, Replicated}, Replicated},
                         {{Split0, Replicated}, Split0},
                         {{Split1, Replicated}, Split1}},
          .unit = getWidth(getWeight().getType())};
}

ShardingRule ActivateOp::getShardingRule() {
  return elementwiseRule(getNumOperands(), {Replicated, Split0, Split1});
}

ShardingRule RotaryOp::getShardingRule() {
  ShardingRule rule = elementwiseRule(1, {Replicated, Split1});
  rule.unit = getHeadDimAttr().getInt();
  return rule;
}

ShardingRule AttentionOp::getShardingRule() {
  ShardingRule rule = elementwiseRule(3, {Split1});
  rule.unit = getHeadDimAttr().getInt();
  rule.copyableOperands = {getKeyMutable().getOperandNumber(),
                           getValueMutable().getOperandNumber()};
  return rule;
}

LogicalResult AttentionOp::checkRankCount(int64_t tp) {
  const int64_t headDim = getHeadDimAttr().getInt();
  const int64_t heads = getWidth(getQuery().getType()) / headDim;
  const int64_t kvHeads = getWidth(getKey().getType()) / headDim;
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

  InFlightDiagnostic error = mlir::emitError(getLoc());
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
