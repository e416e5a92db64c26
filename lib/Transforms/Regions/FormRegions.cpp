#include "BlockOrder.h"
#include "FlowStages.h"
#include "Outliner.h"
#include "Tpo/Flow.h"
#include "Transforms/Fusion/FuseKernels.h"
#include "Transforms/Graph.h"
#include "Transforms/Stages.h"
#include "plan/Limits.h"
#include "tpo/Transforms/Passes.h"

using namespace mlir;

namespace tpo {

#define GEN_PASS_DEF_FORMFLOWPASS
#define GEN_PASS_DEF_FORMREGIONSPASS
#include "lib/Transforms/Passes.h.inc"

namespace {

/// A decoder layer has about 25. The schedule search grows faster than a region does, and an op
/// needs up to a buffer and a weight, of which a plan's function holds a limited number.
constexpr int64_t maxRegionOps = 512;
static_assert(maxRegionOps <= plan::limits::buffers && maxRegionOps <= plan::limits::arguments);

/// Each result is a buffer of the caller's that some step has to write.
LogicalResult checkResultsAreComputed(func::FuncOp entry) {
  Operation *terminator = entry.front().getTerminator();
  DenseMap<Value, size_t> indices;
  for (auto [index, value] : llvm::enumerate(terminator->getOperands())) {
    if (isa<BlockArgument>(value))
      return emitError(terminator->getLoc(), "result ")
             << index << " is an unchanged argument; remove it, and use the argument itself";
    if (auto [first, isNew] = indices.try_emplace(value, index); !isNew)
      return emitError(terminator->getLoc(), "results ")
             << first->second << " and " << index << " are the same value; return it once";
  }
  return success();
}

/// Puts each parameter just before the first call that takes it, so the entry reads layer by layer.
void moveParametersToTheirCalls(Block &entry) {
  DenseSet<Operation *> moved;
  for (func::CallOp call : llvm::to_vector(entry.getOps<func::CallOp>()))
    for (const Value operand : call.getOperands())
      if (auto parameter = operand.getDefiningOp<ParameterOp>())
        if (moved.insert(parameter).second)
          parameter->moveBefore(call);
}

bool holdsAttention(const Stage &stage) {
  return llvm::any_of(stage.wholeBatchOps, llvm::IsaPred<AttentionOp, AttentionGradOp>);
}

/// The target of a custom call, or of its gradient, that ends the stage. Empty if there is none.
std::string getEndingTarget(const Stage &stage) {
  for (Operation *op : stage.wholeBatchOps) {
    if (auto call = dyn_cast<CustomCallOp>(op))
      return call.getTarget().str();
    if (auto gradient = dyn_cast<CustomCallGradOp>(op))
      return "the gradient of " + gradient.getTarget().str();
  }
  return "";
}

/// Names a region by its place in the model, whichever way the pass runs.
std::string getRegionLabel(ArrayRef<Stage> stages, size_t index, bool isBackward) {
  bool followsAttention = llvm::any_of(stages.take_front(index), holdsAttention);
  bool precedesAttention = llvm::any_of(stages.drop_front(index), holdsAttention);
  const std::string prefix = isBackward ? "backward, " : "";
  const std::string previous = index > 0 ? getEndingTarget(stages[index - 1]) : "";
  if (const std::string next = getEndingTarget(stages[index]); !next.empty())
    return prefix + (previous.empty() ? "before " : "between " + previous + " and ") + next;
  if (!previous.empty())
    return prefix + "after " + previous;
  if (isBackward) {
    if (index > 0 && isa<AttentionOp>(stages[index - 1].wholeBatchOps.front()))
      return prefix + "after a recomputed attention";
    std::swap(followsAttention, precedesAttention);
  }
  if (followsAttention)
    return prefix + (precedesAttention ? "between attentions" : "after the last attention");
  return prefix + (precedesAttention ? "before the first attention" : "the whole graph");
}

std::string getFlowLabel(ArrayRef<Stage> stages, size_t index, bool isBackward) {
  const auto attends = [](const Stage &stage) {
    return llvm::any_of(stage.region, isCausalAttention);
  };
  const std::string prefix = isBackward ? "backward, " : "";
  if (attends(stages[index]))
    return prefix + "through attention";
  const bool isLast = llvm::any_of(stages.take_front(index), attends) != isBackward;
  return prefix + (isLast ? "after the last attention" : "before the first attention");
}

void outlineStages(Outliner &outliner, ArrayRef<Stage> stages, bool isBackward, bool flows,
                   Attribute schedules) {
  constexpr std::array<std::array<StringLiteral, 2>, 2> stems{
      {{"region", "backward_region"}, {"flow", "backward_flow"}}};
  // Outlining erases the ops that the labels depend on.
  const auto labels = llvm::map_to_vector(llvm::seq(stages.size()), [&](size_t index) {
    return (flows ? getFlowLabel : getRegionLabel)(stages, index, isBackward);
  });
  for (auto [stage, regionLabel] : llvm::zip_equal(stages, labels)) {
    if (!stage.region.empty())
      outliner.outline(stage.region, {stems[flows ? 1 : 0][isBackward ? 1 : 0],
                                      TpoDialect::regionAttrName, regionLabel, schedules});
    for (Operation *op : stage.wholeBatchOps) {
      const StringRef name = op->getName().stripDialect();
      std::string label = name.str();
      llvm::replace(label, '_', ' ');
      outliner.outline(op, {name,
                            isa<AttentionOp, AttentionGradOp>(op) ? TpoDialect::attentionAttrName
                                                                  : TpoDialect::wholeBatchAttrName,
                            label});
    }
  }
}

/// The linear that `logits` come from, then each bias or element-wise function of its result alone.
/// Empty if anything else reads one of their results.
SmallVector<Operation *> findHeadOps(Value logits) {
  SmallVector<Operation *> ops;
  for (Value value = logits; value.hasOneUse() && value.getDefiningOp();) {
    Operation *op = value.getDefiningOp();
    ops.insert(ops.begin(), op);
    if (isa<LinearOp>(op))
      return ops;
    const auto activations = llvm::filter_to_vector(
        op->getOperands(), [](Value operand) { return isActivation(operand.getType()); });
    if (!isa<BiasOp, MapOpInterface>(op) || op->getNumResults() != 1 || activations.size() != 1)
      break;
    value = activations.front();
  }
  return {};
}

/// Takes the ops that give the logits out of their stage. In a function of their own, they can run
/// on just the rows that a launch asks for.
SmallVector<Operation *> takeHead(func::FuncOp entry, MutableArrayRef<Stage> stages) {
  for (auto [index, result] : llvm::enumerate(entry.front().getTerminator()->getOperands())) {
    const auto name = entry.getResultAttrOfType<StringAttr>(index, TpoDialect::nameAttrName);
    if (!name || name.getValue() != "logits" || getPlacement(result.getType()) == Placement::Split0)
      continue;
    SmallVector<Operation *> head = findHeadOps(result);
    for (Stage &stage : stages)
      llvm::erase_if(stage.region, [&](Operation *op) { return llvm::is_contained(head, op); });
    return head;
  }
  return {};
}

/// `backward` may be null.
void formRegions(ModuleOp module, func::FuncOp forward, func::FuncOp backward) {
  const Attribute schedules = forward->removeAttr(TpoDialect::schedulesAttrName);
  const bool flows = isFlow(module);
  const auto cut = [&](func::FuncOp entry, StageOrder order) {
    return flows ? cutIntoFlowStages(entry.front(), order) : cutIntoStages(entry.front(), order);
  };
  SmallVector<Stage> forwardStages = cut(forward, StageOrder::Earliest);
  const auto head = backward ? SmallVector<Operation *>() : takeHead(forward, forwardStages);
  SmallVector<Stage> backwardStages;
  if (backward)
    backwardStages = cut(backward, StageOrder::AsWritten);

  Outliner outliner(module, backward && !flows ? findValuesInBlockOrder(forward, backward)
                                               : DenseSet<Value>());
  outlineStages(outliner, forwardStages, /*isBackward=*/false, flows, schedules);
  if (!head.empty())
    outliner.outline(head,
                     {flows ? "flow_head" : "head", TpoDialect::regionAttrName, "the logits"});
  moveParametersToTheirCalls(forward.front());
  if (!backward)
    return;
  const Attribute ownSchedules = backward->removeAttr(TpoDialect::schedulesAttrName);
  outlineStages(outliner, backwardStages, /*isBackward=*/true, flows,
                ownSchedules ? ownSchedules : schedules);
  moveParametersToTheirCalls(backward.front());
}

LogicalResult checkEntry(func::FuncOp entry) {
  return success(succeeded(refuseAdviceOnlyOps(entry)) && succeeded(checkAndPruneGraph(entry)) &&
                 succeeded(checkIsSharded(entry)) && succeeded(checkResultsAreComputed(entry)));
}

/// Refuses now what the plan's limits would refuse only after the schedule search.
LogicalResult checkSize(ModuleOp module) {
  int64_t functions = 0;
  for (func::FuncOp function : module.getOps<func::FuncOp>()) {
    if (function.isPublic() || function.isExternal())
      continue;
    if (++functions > plan::limits::functions)
      return emitError(function.getLoc(), "the graph has more than ")
             << plan::limits::functions << " different regions and attentions; compile it in parts";
    const int64_t ops = std::ssize(function.front().getOperations()) - 1;
    if (ops > maxRegionOps)
      return emitError(function.getLoc(), "the region that starts here has ")
             << ops << " ops, collectives included, over the limit of " << maxRegionOps
             << "; compile the graph in parts, and launch their plans in turn";
  }
  return success();
}

/// Empty if nothing keeps the graph's blocks from flowing.
StringRef whyNoFlow(ModuleOp module, func::FuncOp entry) {
  if (hasRegions(module))
    return "it is already cut into regions";
  const auto isMixing = [](Operation &op) {
    return needsWholeBatch(&op) && !isCausalAttention(&op) && !isa<LossSumOp, BalanceLossOp>(op);
  };
  if (llvm::any_of(entry.getOps(), isMixing))
    return "it has attention that is not causal, or a custom call that mixes tokens";
  return "";
}

struct FormFlowPass : impl::FormFlowPassBase<FormFlowPass> {
  using Base::Base;

  void runOnOperation() override {
    if (!findFlow(getOperation()) && failed(addFlow(getOperation())))
      signalPassFailure();
  }

  LogicalResult addFlow(ModuleOp module) {
    FailureOr<func::FuncOp> entry = findEntry(module);
    func::FuncOp backward = findBackward(module);
    if (failed(entry) || (!hasRegions(module) && (failed(checkEntry(*entry)) ||
                                                  (backward && failed(checkEntry(backward))))))
      return failure();
    if (!hasRegions(module) && entry->getOps<AttentionOp>().empty())
      return success();
    if (const StringRef reason = whyNoFlow(module, *entry); !reason.empty())
      return required ? emitError(entry->getLoc(), "no block can flow through this graph, since ")
                            << reason << "; use flow auto or never"
                      : success();
    const auto tp = module->getAttrOfType<IntegerAttr>(TpoDialect::tpAttrName);
    if (!required && (!tp || tp.getInt() == 1 || (*entry)->hasAttr(TpoDialect::schedulesAttrName) ||
                      (backward && backward->hasAttr(TpoDialect::schedulesAttrName))))
      return success();

    auto builder = OpBuilder::atBlockEnd(module.getBody());
    auto flow = ModuleOp::create(builder, module.getLoc(), flowModuleName);
    flow->setDiscardableAttrs(module->getDiscardableAttrDictionary());
    builder.setInsertionPointToStart(flow.getBody());
    const auto clone = [&](func::FuncOp function) {
      return function ? cast<func::FuncOp>(builder.clone(*function)) : function;
    };
    const func::FuncOp forward = clone(*entry);
    formRegions(flow, forward, clone(backward));
    if (failed(checkSize(flow)))
      return failure();
    fuseKernels(flow);
    return success();
  }
};

struct FormRegionsPass : impl::FormRegionsPassBase<FormRegionsPass> {
  void runOnOperation() override {
    if (!hasRegions(getOperation())) {
      const FailureOr<func::FuncOp> entry = findEntry(getOperation());
      const func::FuncOp backward = findBackward(getOperation());
      if (failed(entry) || failed(checkEntry(*entry)) || (backward && failed(checkEntry(backward))))
        return signalPassFailure();
      formRegions(getOperation(), *entry, backward);
    }
    if (failed(checkSize(getOperation())))
      signalPassFailure();
  }
};

} // namespace
} // namespace tpo
