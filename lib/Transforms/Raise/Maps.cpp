// Turns an element-wise op into a tpo.map, with as many of the ops before it as fit.
#include "Tpo/Interfaces/Maps.h"
#include "Patterns.h"
#include "Primitives.h"
#include "Tpo/Ops/MapBody.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/IR/IRMapping.h"
#include "llvm/ADT/SetVector.h"

using namespace mlir;

namespace tpo::raising {
namespace {

/// The ops of one map. The first gives its result.
using MapGroup = SetVector<Operation *>;

/// No buffer holds a comparison or a uniform value, so each map that reads one computes it.
void addToGroup(MapGroup &group, Operation *op) {
  size_t next = group.size();
  for (group.insert(op); next < group.size(); ++next)
    if (isMappable(group[next]))
      for (const Value operand : group[next]->getOperands())
        if (operand.getDefiningOp<arith::CmpFOp>() || isUniform(operand))
          group.insert(operand.getDefiningOp());
}

/// Empty if the map or its derivative would be over a limit.
std::optional<MapDraft> draftMap(const MapGroup &group) {
  SmallVector<Operation *> ops(group.getArrayRef());
  llvm::sort(ops, std::mem_fn(&Operation::isBeforeInBlock));

  Block body;
  OpBuilder builder(group.front()->getContext());
  builder.setInsertionPointToEnd(&body);
  const Type f32 = builder.getF32Type();
  IRMapping scalars;
  SmallVector<Value> inputs;
  const auto takeAsInput = [&](Value value, Value input) {
    scalars.map(value, body.addArgument(f32, value.getLoc()));
    inputs.push_back(input);
  };
  for (Operation *op : llvm::make_filter_range(ops, isMappable))
    for (const Value operand : op->getOperands())
      if (!group.contains(operand.getDefiningOp()) && !scalars.contains(operand))
        takeAsInput(operand, operand);
  for (Operation *op : ops) {
    const Value result = op->getResult(0);
    if (const Value vector = getRowVector(result))
      takeAsInput(result, vector);
    else if (const std::optional<double> constant = getSplat(result))
      scalars.map(result,
                  arith::ConstantOp::create(builder, op->getLoc(), FloatAttr::get(f32, *constant)));
    else
      builder.clone(*op, scalars)
          ->getResult(0)
          .setType(isa<arith::CmpFOp>(op) ? builder.getI1Type() : f32);
  }
  YieldOp::create(builder, group.front()->getLoc(), scalars.lookup(group.front()->getResult(0)));

  MapDraft draft(readMapBody(body), inputs);
  if (MapSize::of(draft.program, draft.operands).findExcess() ||
      MapSize::ofDerivative(draft.program, draft.operands).findExcess())
    return std::nullopt;
  return draft;
}

/// The last op that only the group reads, and that is not among `refused`. Null if there is none.
Operation *findNextMember(const MapGroup &group, const DenseSet<Operation *> &refused) {
  Operation *last = nullptr;
  for (Operation *member : group)
    for (const Value operand : member->getOperands()) {
      Operation *producer = operand.getDefiningOp();
      if (isMappable(producer) && !group.contains(producer) && !refused.contains(producer) &&
          llvm::all_of(producer->getUsers(),
                       [&](Operation *user) { return group.contains(user); }) &&
          (last == nullptr || last->isBeforeInBlock(producer)))
        last = producer;
    }
  return last;
}

struct RaiseToMap : OpTraitRewritePattern<OpTrait::Elementwise> {
  using OpTraitRewritePattern::OpTraitRewritePattern;

  LogicalResult matchAndRewrite(Operation *op, PatternRewriter &rewriter) const override {
    if (!isMappable(op) || isa<arith::CmpFOp>(op) || isUniform(op->getResult(0)))
      return failure();
    MapGroup group;
    addToGroup(group, op);
    std::optional<MapDraft> draft = draftMap(group);
    if (!draft)
      return rewriter.notifyMatchFailure(op, "its uniform operands alone are too much for a map");

    DenseSet<Operation *> refused;
    while (Operation *producer = findNextMember(group, refused)) {
      MapGroup larger = group;
      addToGroup(larger, producer);
      if (std::optional<MapDraft> largerDraft = draftMap(larger)) {
        group = std::move(larger);
        draft = std::move(largerDraft);
      } else {
        refused.insert(producer);
      }
    }
    rewriter.replaceOp(op, draft->build(rewriter, op->getLoc(), op->getResult(0).getType()));
    return success();
  }
};

} // namespace

void populateMapPatterns(RewritePatternSet &patterns) {
  patterns.add<RaiseToMap>(patterns.getContext());
}

} // namespace tpo::raising
