// Each compute op's sharding rule.
#include "Tpo/Ops/Shapes.h"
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

} // namespace

ShardingRule LinearOp::getShardingRule() {
  ShardingRule rule{.signatures = {{{Replicated, Split0}, Split1},
                                   {{Split1, Split1}, Partial},
                                   {{Replicated, Replicated}, Replicated},
                                   {{Split0, Replicated}, Split0}}};
  // It pays only for an adapter, so it is never inferred.
  if (getPlacement(getInput().getType()) == Partial && getPlacement(getType()) == Partial)
    rule.signatures.push_back({{Partial, Replicated}, Partial});
  if (getAddend())
    for (Signature &signature : rule.signatures)
      signature.operands.push_back(signature.result);
  return rule;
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
  ShardingRule rule{.signatures = {{{Replicated, Replicated}, Replicated},
                                   {{Split0, Replicated}, Split0},
                                   {{Split1, Replicated}, Split1}},
                    .unit = getWidth(getWeight().getType())};
  if (rule.unit == getWidth(getType()))
    rule.signatures.push_back({{Split1, Split0}, Split1, /*spansRanks=*/true});
  return rule;
}

ShardingRule LayerNormOp::getShardingRule() {
  ShardingRule rule;
  for (const Placement rows : {Replicated, Split0}) {
    Signature signature{SmallVector<Placement, 3>(getNumOperands(), Replicated), rows};
    signature.operands.front() = rows;
    rule.signatures.push_back(signature);
  }
  return rule;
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
  return checkHeadSplit(getLoc(), heads, kvHeads, tp);
}

ShardingRule EmbeddingOp::getShardingRule() { return {.signatures = {{{Split0}, Partial}}}; }

/// Ranks that held copies of a row would each add it to the sum.
LogicalResult EmbeddingOp::checkRankCount(int64_t tp) {
  const std::optional<FeatureSplit> rows = getFeatureSplit(getTable().getType());
  if (!rows || rows->units() >= tp)
    return success();
  InFlightDiagnostic error = mlir::emitError(getLoc(), "a vocabulary of ") << rows->size;
  if (rows->unit > 1)
    error << " in units of " << rows->unit;
  return error << " cannot be split over tp=" << tp << "; use at most tp=" << rows->units();
}

ShardingRule PositionsOp::getShardingRule() {
  return {.signatures = {{{Replicated}, Replicated}, {{Replicated}, Split0}}};
}

ShardingRule CrossEntropyOp::getShardingRule() {
  return {.signatures = {{{Split1}, Replicated}, {{Replicated}, Replicated}}, .prefersSplit = true};
}

} // namespace tpo
