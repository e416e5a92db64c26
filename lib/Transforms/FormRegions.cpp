#include "Graph.h"
#include "Stages.h"
#include "Tpo/TpoOps.h"
#include "plan/Limits.h"
#include "tpo/Transforms/Passes.h"

#include "mlir/IR/IRMapping.h"
#include "llvm/ADT/SetVector.h"

using namespace mlir;

namespace tpo {

#define GEN_PASS_DEF_FORMREGIONSPASS
#include "lib/Transforms/Passes.h.inc"

namespace {

/// A decoder layer has about 25. The schedule search grows faster than a region does, and an op
/// needs up to a buffer and a weight, of which a plan's function holds a limited number.
constexpr int64_t maxRegionOps = 512;
static_assert(maxRegionOps <= plan::limits::buffers && maxRegionOps <= plan::limits::arguments);

/// The values that enter and leave a set of ops.
struct Boundary {
  SmallVector<Value> inputs;
  SmallVector<Value> outputs;
};

Boundary findBoundary(ArrayRef<Operation *> ops) {
  const DenseSet<Operation *> inside(llvm::from_range, ops);
  SetVector<Value> inputs;
  Boundary boundary;
  for (Operation *op : ops) {
    for (const Value operand : op->getOperands())
      if (!inside.contains(operand.getDefiningOp()))
        inputs.insert(operand);
    if (llvm::any_of(op->getUsers(), [&](Operation *user) { return !inside.contains(user); }))
      boundary.outputs.push_back(op->getResult(0));
  }
  // Activations go first, for the reader.
  const auto isData = [](Value input) { return isActivation(input.getType()); };
  llvm::copy_if(inputs, std::back_inserter(boundary.inputs), isData);
  llvm::copy_if(inputs, std::back_inserter(boundary.inputs), std::not_fn(isData));
  return boundary;
}

OwningOpRef<func::FuncOp> cloneIntoFunction(ArrayRef<Operation *> ops, const Boundary &boundary,
                                            StringRef name) {
  const Location loc = ops.front()->getLoc();
  OpBuilder builder(loc.getContext());
  auto function =
      func::FuncOp::create(loc, name,
                           builder.getFunctionType(ValueRange(boundary.inputs).getTypes(),
                                                   ValueRange(boundary.outputs).getTypes()));
  function.setPrivate();
  builder.setInsertionPointToStart(function.addEntryBlock());
  IRMapping mapping;
  mapping.map(boundary.inputs, function.getArguments());
  for (Operation *op : ops)
    builder.clone(*op, mapping);
  func::ReturnOp::create(builder, loc, llvm::map_to_vector(boundary.outputs, [&](Value output) {
                           return mapping.lookup(output);
                         }));
  return function;
}

/// The distinct functions of one kind, regions or attentions.
class FunctionPool {
public:
  FunctionPool(SymbolTable &symbols, StringRef stem, NamedAttrList attributes)
      : symbols(symbols), stem(stem), attributes(std::move(attributes)) {}

  /// Replaces `ops` with a call at the end of their block. Functions with different labels stay
  /// apart.
  void outline(ArrayRef<Operation *> ops, StringRef label) {
    const Boundary boundary = findBoundary(ops);
    const std::string name = (stem + Twine(members.size())).str();
    Member &member = findOrInsert(cloneIntoFunction(ops, boundary, name), label);
    ++member.calls;
    OpBuilder builder(ops.front()->getBlock()->getTerminator());
    member.function->setAttr(TpoDialect::labelAttrName, builder.getStringAttr(member.describe()));

    auto call =
        func::CallOp::create(builder, ops.front()->getLoc(), member.function, boundary.inputs);
    for (auto [index, result] : llvm::enumerate(call.getResults()))
      Value(boundary.outputs[index]).replaceAllUsesWith(result);
    for (Operation *op : llvm::reverse(ops))
      op->erase();
  }

private:
  struct Member {
    func::FuncOp function;
    StringRef label;
    int calls = 0;

    [[nodiscard]] std::string describe() const {
      return calls == 1 ? label.str() : (label + " (" + Twine(calls) + " calls)").str();
    }
  };

  Member &findOrInsert(OwningOpRef<func::FuncOp> function, StringRef label) {
    for (Member &member : members)
      if (member.label == label && OperationEquivalence::isRegionEquivalentTo(
                                       &member.function.getBody(), &function->getBody(),
                                       OperationEquivalence::IgnoreLocations))
        return member;
    for (const NamedAttribute attribute : attributes)
      function.get()->setAttr(attribute.getName(), attribute.getValue());
    members.push_back({function.release(), label});
    Block &moduleBody = symbols.getOp()->getRegion(0).front();
    Operation *reference = symbols.lookup(TpoDialect::referenceModuleName);
    symbols.insert(members.back().function,
                   reference != nullptr ? reference->getIterator() : moduleBody.end());
    return members.back();
  }

  SymbolTable &symbols;
  StringRef stem;
  NamedAttrList attributes;
  SmallVector<Member> members;
};

StringRef getRegionLabel(size_t stage, size_t stageCount) {
  if (stageCount == 1)
    return "the whole graph";
  if (stage == 0)
    return "before the first attention";
  return stage + 1 == stageCount ? "after the last attention" : "between attentions";
}

LogicalResult checkIsSharded(func::FuncOp entry) {
  const auto lacksLayout = [](Type type) {
    return isa<RankedTensorType>(type) && !getPlacement(type);
  };
  for (Operation &op : entry.front())
    if (llvm::any_of(op.getOperandTypes(), lacksLayout))
      return emitError(op.getLoc(), "'")
             << op.getName() << "' has an operand with no layout; run --tpo-shard first";
  return success();
}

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

void formRegions(ModuleOp module, func::FuncOp entry) {
  const UnitAttr marker = UnitAttr::get(module.getContext());
  NamedAttrList regionAttributes;
  regionAttributes.set(TpoDialect::regionAttrName, marker);
  if (const Attribute schedules = entry->removeAttr(TpoDialect::schedulesAttrName))
    regionAttributes.set(TpoDialect::schedulesAttrName, schedules);
  NamedAttrList attentionAttributes;
  attentionAttributes.set(TpoDialect::attentionAttrName, marker);

  SymbolTable symbols(module);
  FunctionPool regions(symbols, "region", regionAttributes);
  FunctionPool attentions(symbols, "attention", attentionAttributes);
  const SmallVector<Stage> stages = cutIntoStages(entry.front());
  for (auto [index, stage] : llvm::enumerate(stages)) {
    if (!stage.region.empty())
      regions.outline(stage.region, getRegionLabel(index, stages.size()));
    for (Operation *attention : stage.attentions)
      attentions.outline(attention, "attention");
  }
  moveParametersToTheirCalls(entry.front());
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

struct FormRegionsPass : impl::FormRegionsPassBase<FormRegionsPass> {
  void runOnOperation() override {
    if (!hasRegions(getOperation())) {
      const FailureOr<func::FuncOp> entry = findEntry(getOperation());
      if (failed(entry) || failed(checkAndPruneGraph(*entry)) || failed(checkIsSharded(*entry)) ||
          failed(checkResultsAreComputed(*entry)))
        return signalPassFailure();
      formRegions(getOperation(), *entry);
    }
    if (failed(checkSize(getOperation())))
      signalPassFailure();
  }
};

} // namespace
} // namespace tpo
