#include "FeatureSplits.h"
#include "Tpo/TpoOps.h"
#include "Transforms/Graph.h"
#include "tpo/Transforms/Passes.h"

using namespace mlir;

namespace tpo {

#define GEN_PASS_DEF_SHARDPASS
#include "lib/Transforms/Passes.h.inc"

namespace {

// Only their order matters: communication outweighs any number of free conversions.
constexpr int localRowsCost = 1;
constexpr int collectiveCost = 10;
constexpr int impossibleCost = 1000;

int getConversionCost(Placement from, Placement to) {
  if (from == to)
    return 0;
  if (to == Placement::Partial)
    return impossibleCost;
  return (from == Placement::Replicated ? 0 : collectiveCost) +
         (to == Placement::Replicated ? 0 : localRowsCost);
}

/// The op's operands must have their layouts already.
int getCost(Operation *op, const Signature &signature) {
  int cost = 0;
  for (auto [type, placement] : llvm::zip(op->getOperandTypes(), signature.operands))
    if (isActivation(type))
      cost += getConversionCost(getPlacement(type).value_or(placement), placement);
  for (const Type type : op->getResultTypes())
    cost += getConversionCost(signature.result, getPlacement(type).value_or(signature.result));
  return cost;
}

/// Writes layouts into the types in program order, and converts where an op needs another.
class LayoutAssigner {
public:
  LayoutAssigner(func::FuncOp entry, const FeatureSplits &splits, Placement boundary)
      : entry(entry), splits(splits), boundary(boundary), builder(entry.getContext()) {}

  LogicalResult run() {
    for (Value argument : entry.getArguments())
      if (isActivation(argument.getType()) && !getPlacement(argument.getType()))
        argument.setType(getBoundaryType(argument));
    for (Operation *op : llvm::to_vector(entry.getOps<ShardingOpInterface>()))
      if (failed(assign(op)))
        return failure();
    for (auto [returned, declared] :
         llvm::zip_equal(entry.front().getTerminator()->getOpOperands(), entry.getResultTypes()))
      if (isActivation(declared) && !getPlacement(declared))
        returned.set(convert(returned.get(), getBoundaryType(returned.get())));
    reduceBeforeScaling();
    updateFunctionType(entry);
    return success();
  }

private:
  /// The layout of an argument or result for which the graph gives none.
  [[nodiscard]] Type getBoundaryType(Value value) const {
    if (const int64_t unit = splits.units.lookup(value))
      return withPlacement(value.getType(), Placement::Split1, unit);
    return withPlacement(value.getType(), boundary);
  }

  /// Adding to a sum that is already reduced is free as a partial, but only puts off a collective.
  /// An embedding would leave the residual partial through every layer that way.
  void preferReducedOperands(Operation *op) {
    if (op->hasTrait<Relayout>() || getPlacement(op->getResult(0).getType()) == Placement::Partial)
      return;
    for (OpOperand &operand : op->getOpOperands())
      if (const Value value = operand.get(); getPlacement(value.getType()) == Placement::Partial)
        if (const Value reduced =
                conversions.lookup({value, withPlacement(value.getType(), Placement::Replicated)}))
          operand.set(reduced);
  }

  LogicalResult assign(Operation *op) {
    preferReducedOperands(op);
    const FeatureSplits::Choices &choices = splits.choices.at(op);
    const Signature &signature =
        *llvm::min_element(choices.signatures, [&](const Signature &lhs, const Signature &rhs) {
          return getCost(op, lhs) < getCost(op, rhs);
        });
    if (getCost(op, signature) >= impossibleCost)
      return emitError(op->getLoc(), "the result of '")
             << op->getName()
             << "' is written as partial, which its operands do not allow; remove that layout";

    auto units = cast<ShardingOpInterface>(op).getShardingRule().operandUnits;
    units.resize(signature.operands.size(), choices.unit);
    for (auto [operand, placement, unit] :
         llvm::zip(op->getOpOperands(), signature.operands, units))
      operand.set(convert(operand.get(), withPlacement(operand.get().getType(), placement, unit)));

    if (op->getNumOperands() == 1 && signature.operands == ArrayRef(Placement::Partial) &&
        !getPlacement(op->getResult(0).getType()))
      scaledSums.push_back(op);
    for (Value result : op->getResults()) {
      const Type written = result.getType();
      if (!isActivation(written))
        continue;
      result.setType(withPlacement(written, signature.result, choices.unit));
      if (!getPlacement(written))
        continue;
      const auto uses = llvm::to_vector(llvm::make_pointer_range(result.getUses()));
      const Value asWritten = convert(result, written);
      for (OpOperand *use : uses)
        use->set(asWritten);
    }
    return success();
  }

  /// Scaling a partial sum pays only if it is then added to another. Otherwise every rank would
  /// scale every row, between a GEMM and the transfer that could overlap with it.
  void reduceBeforeScaling() {
    for (Operation *op : llvm::reverse(scaledSums)) {
      auto reduce = op->hasOneUse() ? dyn_cast<AllReduceOp>(*op->user_begin()) : AllReduceOp();
      if (!reduce)
        continue;
      Value scaled = op->getResult(0);
      reduce.replaceAllUsesWith(scaled);
      reduce->moveBefore(op);
      reduce->setOperand(0, op->getOperand(0));
      op->setOperand(0, reduce);
      scaled.setType(reduce.getType());
    }
  }

  /// `value` with the layout of `type`. Each conversion is made once, right after its source.
  Value convert(Value value, Type type) {
    // A parameter takes the layout that its first user asks for.
    if (!getPlacement(value.getType()))
      value.setType(type);
    if (value.getType() == type)
      return value;
    if (const Value known = conversions.lookup({value, type}))
      return known;
    const Value converted = createConversion(value, type);
    conversions[{value, type}] = converted;
    return converted;
  }

  Value createConversion(Value value, Type type) {
    const Location loc = value.getLoc();
    if (auto parameter = value.getDefiningOp<ParameterOp>()) {
      builder.setInsertionPointAfter(parameter);
      Value copy = builder.clone(*parameter)->getResult(0);
      copy.setType(type);
      return copy;
    }
    if (getPlacement(type) == Placement::Split0) {
      const Value whole = convert(value, withPlacement(type, Placement::Replicated));
      builder.setInsertionPointAfterValue(whole);
      return LocalRowsOp::create(builder, loc, whole);
    }
    builder.setInsertionPointAfterValue(value);
    if (getPlacement(value.getType()) == Placement::Partial)
      return AllReduceOp::create(builder, loc, value);
    return AllGatherOp::create(builder, loc, value);
  }

  func::FuncOp entry;
  const FeatureSplits &splits;
  /// Of the arguments and results that have no layout and no split features.
  Placement boundary;
  OpBuilder builder;
  DenseMap<std::pair<Value, Type>, Value> conversions;
  /// Ops that take one partial sum and leave it partial, although the graph does not ask for that.
  SmallVector<Operation *> scaledSums;
};

/// Whether `use` tolerates ranks holding copies of a unit, or passes them on to its own users.
bool allowsCopies(OpOperand &use) {
  auto user = dyn_cast<ShardingOpInterface>(use.getOwner());
  if (!user)
    return false;
  const ShardingRule rule = user.getShardingRule();
  if (!rule.copyableOperands.empty())
    return llvm::is_contained(rule.copyableOperands, use.getOperandNumber());
  return getFeatureSplit(user->getResult(0).getType()).has_value();
}

/// Of the values that need a unit on every rank, the first with the fewest units. Null if none
/// does.
Value findNarrowestSplit(func::FuncOp entry) {
  SmallVector<Value> values(entry.getArguments());
  for (auto op : entry.getOps<ShardingOpInterface>())
    llvm::append_range(values, op->getResults());
  Value narrowest;
  int64_t fewestUnits = std::numeric_limits<int64_t>::max();
  for (const Value value : values) {
    const std::optional<FeatureSplit> split = getFeatureSplit(value.getType());
    // An op may have a result that nothing needs, beside others.
    const bool isIdleInput = isa<BlockArgument>(value) && value.use_empty();
    if (!split || split->units() >= fewestUnits ||
        (!isIdleInput && llvm::all_of(value.getUses(), allowsCopies)))
      continue;
    narrowest = value;
    fewestUnits = split->units();
  }
  return narrowest;
}

LogicalResult checkOpsAllow(func::FuncOp entry, int64_t tp) {
  for (auto op : entry.getOps<ShardingOpInterface>())
    if (failed(op.checkRankCount(tp)))
      return failure();
  return success();
}

int64_t findLargestRankCount(func::FuncOp entry, int64_t most) {
  const ScopedDiagnosticHandler silence(entry.getContext(), [](Diagnostic &) {});
  while (most > 1 && failed(checkOpsAllow(entry, most)))
    --most;
  return most;
}

LogicalResult checkRankCount(func::FuncOp entry, int64_t tp) {
  // The ops go first: they can say more about what would work.
  if (failed(checkOpsAllow(entry, tp)))
    return failure();
  const Value narrowest = findNarrowestSplit(entry);
  const std::optional<FeatureSplit> split =
      narrowest ? getFeatureSplit(narrowest.getType()) : std::nullopt;
  if (!split || split->units() >= tp)
    return success();
  const int64_t largest = findLargestRankCount(entry, split->units());
  InFlightDiagnostic error = emitError(narrowest.getLoc(), "a width of ") << split->size;
  if (split->unit > 1)
    error << " in units of " << split->unit;
  return error << " cannot be split over tp=" << tp << "; use at most tp=" << largest;
}

LogicalResult shard(ModuleOp module, int64_t tp, Placement boundary) {
  if (tp == 0)
    return emitError(UnknownLoc::get(module.getContext()),
                     "tp is missing or 0; give the number of ranks, as in tp=8");
  if (tp < 1 || tp > TpoDialect::maxTp)
    return emitError(module.getLoc(), "tp=")
           << tp << " is out of range; use 1 to " << TpoDialect::maxTp;
  if (auto earlier = module->getAttrOfType<IntegerAttr>(TpoDialect::tpAttrName)) {
    if (earlier.getInt() != tp)
      return emitError(module.getLoc(), "the module is already sharded for tp=")
             << earlier.getInt() << ", not tp=" << tp
             << "; use that size, or start from the unsharded graph";
    if (hasRegions(module) || findBackward(module))
      return success();
  }
  if (findBackward(module))
    return emitError(module.getLoc(),
                     "the module has a backward pass but no tpo.tp; start from the "
                     "forward graph alone");

  FailureOr<func::FuncOp> entry = findEntry(module);
  if (failed(entry) || failed(checkAndPruneGraph(*entry)))
    return failure();
  const FailureOr<FeatureSplits> splits = chooseFeatureSplits(*entry, tp);
  if (failed(splits) || failed(LayoutAssigner(*entry, *splits, boundary).run()) ||
      failed(checkRankCount(*entry, tp)))
    return failure();
  module->setAttr(TpoDialect::tpAttrName, Builder(module).getI64IntegerAttr(tp));
  return success();
}

struct ShardPass : impl::ShardPassBase<ShardPass> {
  using Base::Base;

  void runOnOperation() override {
    if (failed(shard(getOperation(), tp,
                     sequenceParallel ? Placement::Split0 : Placement::Replicated)))
      signalPassFailure();
  }
};

} // namespace
} // namespace tpo
