#include "Graph.h"
#include "Tpo/ElementTypes.h"
#include "Tpo/Interfaces/Maps.h"
#include "Tpo/Stack.h"
#include "kernels/map/Activations.h"
#include "kernels/map/Map.h"
#include "tpo/Transforms/Passes.h"

using namespace mlir;

namespace tpo {

#define GEN_PASS_DEF_MERGEMAPSPASS
#include "lib/Transforms/Passes.h.inc"

namespace {

bool isElementwise(Operation *op) { return isa_and_present<MapOpInterface, AddOp>(op); }

scalar::Program getFunctionOf(Operation *op) {
  auto map = dyn_cast<MapOpInterface>(op);
  return map ? map.getProgram() : scalar::parse("y0 = x0 + x1");
}

/// Whether `op` gates one result of a GEMM by another, which the GEMM's epilogue can do.
bool suitsEpilogue(Operation *op) {
  if (op->getNumOperands() != 2 || !isa<MapOpInterface>(op))
    return false;
  const std::optional<Stack> stack = findStack(op->getOperand(0));
  const KernelUse use = getMapKernelUse(cast<MapOpInterface>(op));
  return stack && llvm::is_contained(stack->outputs, op->getOperand(1)) &&
         scalar::findActivation(use.attributes[kernels::map.body]);
}

/// Two sums stay apart, since each can join the kernel of a reduction or a norm. Every layout of a
/// map holds for all its activations, so there is no collective between the two.
bool canMerge(Operation *producer, Operation *consumer) {
  return isElementwise(producer) && !(isa<AddOp>(producer) && isa<AddOp>(consumer)) &&
         llvm::all_of(producer->getUsers(), [&](Operation *user) { return user == consumer; }) &&
         !suitsEpilogue(producer);
}

MapDraft compose(Operation *producer, Operation *consumer) {
  SmallVector<Value> inputs(producer->getOperands());
  llvm::append_range(inputs, consumer->getOperands());
  scalar::Program program;
  const std::vector<scalar::Term> produced =
      program.call(getFunctionOf(producer), [&](int input) { return program.input(input); });
  program.yield(program.call(getFunctionOf(consumer), [&](int input) {
    const Value operand = consumer->getOperand(input);
    return operand.getDefiningOp() == producer
               ? produced[cast<OpResult>(operand).getResultNumber()]
               : program.input(static_cast<int>(producer->getNumOperands()) + input);
  }));
  return {program, inputs};
}

/// The kernel that runs a tpo.add takes only the plan's element type.
void replaceOtherSums(func::FuncOp function) {
  const Type element = getPlanElementType(function->getParentOfType<ModuleOp>());
  for (AddOp sum : llvm::make_early_inc_range(function.getOps<AddOp>()))
    if (cast<ShapedType>(sum.getType()).getElementType() != element) {
      OpBuilder builder(sum);
      const MapDraft draft(getFunctionOf(sum), sum->getOperands());
      sum->replaceAllUsesWith(draft.build(builder, sum.getLoc(), sum.getType()));
      sum.erase();
    }
}

struct MergeMapsPass : impl::MergeMapsPassBase<MergeMapsPass> {
  using Base::Base;

  void runOnOperation() override {
    if (hasRegions(getOperation()))
      return;
    const FailureOr<func::FuncOp> entry = findEntry(getOperation());
    if (failed(entry))
      return signalPassFailure();
    for (func::FuncOp function : {*entry, findBackward(getOperation())}) {
      if (!function)
        continue;
      if (failed(checkAndPruneGraph(function)) || failed(checkIsSharded(function)))
        return signalPassFailure();
      replaceOtherSums(function);
      for (Operation &op : llvm::make_early_inc_range(function.front()))
        for (Operation *consumer = &op; isElementwise(consumer);)
          consumer = mergeOneProducer(consumer);
    }
  }

  /// Returns the map that replaces both, or null.
  Operation *mergeOneProducer(Operation *consumer) {
    for (const Value operand : consumer->getOperands()) {
      Operation *producer = operand.getDefiningOp();
      if (!canMerge(producer, consumer))
        continue;
      const MapDraft draft = compose(producer, consumer);
      const MapSize size = MapSize::of(draft.program, draft.operands);
      if (size.findExcess() || (willDifferentiate && !suitsTraining(draft, size, consumer)))
        continue;
      OpBuilder builder(consumer);
      Operation *merged =
          draft.build(builder, builder.getFusedLoc({producer->getLoc(), consumer->getLoc()}),
                      consumer->getResult(0).getType());
      consumer->replaceAllUsesWith(merged);
      consumer->erase();
      producer->erase();
      return merged;
    }
    return nullptr;
  }

  /// The backward pass saves a map's activations.
  static bool suitsTraining(const MapDraft &draft, const MapSize &size, Operation *consumer) {
    return size.activations <= llvm::count_if(consumer->getOperandTypes(), isActivation) &&
           !MapSize::ofDerivative(draft.program, draft.operands).findExcess();
  }
};

} // namespace
} // namespace tpo
