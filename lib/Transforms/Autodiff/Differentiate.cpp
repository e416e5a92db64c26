#include "Recompute.h"
#include "SavedValues.h"
#include "Tpo/Interfaces/Adjoints.h"
#include "Tpo/Interfaces/Maps.h"
#include "Tpo/Stack.h"
#include "TrainedParameters.h"
#include "Transforms/Graph.h"
#include "tpo/Export/TensorNames.h"
#include "tpo/Transforms/Passes.h"

#include "llvm/ADT/StringSet.h"

using namespace mlir;

namespace tpo {

#define GEN_PASS_DEF_DIFFERENTIATEPASS
#include "lib/Transforms/Passes.h.inc"

namespace {

constexpr StringLiteral backwardName = "backward";
constexpr StringLiteral gradientPrefix = "grad.";

/// The entry points know each other's tensors by name, so the default names are written out.
LogicalResult nameTensors(func::FuncOp forward) {
  Builder builder(forward);
  SmallVector<std::string> names;
  for (const auto &[input, name] : getNamedInputs(forward))
    forward.setArgAttr(cast<BlockArgument>(input).getArgNumber(), TpoDialect::nameAttrName,
                       builder.getStringAttr(names.emplace_back(name)));
  for (unsigned index = 0; index < forward.getNumResults(); ++index)
    forward.setResultAttr(index, TpoDialect::nameAttrName,
                          builder.getStringAttr(names.emplace_back(getOutputName(forward, index))));

  llvm::StringSet<> seen;
  for (const StringRef name : names) {
    if (name.starts_with(gradientPrefix) || name.starts_with("saved."))
      return emitError(forward.getLoc(), "the name '")
             << name << "' is reserved for training; start it with neither 'grad.' nor 'saved.'";
    if (!seen.insert(name).second)
      return emitError(forward.getLoc(), "two tensors are named '")
             << name << "'; give each its own tpo.name";
  }
  return success();
}

LogicalResult checkDerivativesFit(func::FuncOp forward) {
  for (MapOp map : forward.getOps<MapOp>())
    if (const auto excess = MapSize::ofDerivative(map.getProgram(), map.getInputs()).findExcess())
      return emitError(map.getLoc(), "the derivative of this map would have ")
             << *excess << "; split it into several maps";
  return success();
}

DictionaryAttr nameGradient(Attribute name) {
  Builder builder(name.getContext());
  return builder.getDictionaryAttr(
      {{TpoDialect::nameAttrName,
        builder.getStringAttr(gradientPrefix + cast<StringAttr>(name).getValue())}});
}

/// The values whose gradient leads to an input activation or a trained parameter.
DenseSet<Value> findNeededValues(func::FuncOp forward) {
  DenseSet<Value> needed;
  for (const Value argument : forward.getArguments())
    if (isActivation(argument.getType()))
      needed.insert(argument);
  for (Operation &op : forward.front().without_terminator()) {
    auto parameter = dyn_cast<ParameterOp>(op);
    if (parameter ? parameter.getFrozen()
                  : llvm::none_of(op.getOperands(), [&](Value in) { return needed.contains(in); }))
      continue;
    if (!isa<TopKOp>(op))
      needed.insert_range(op.getResults());
    // A stack's linears write the gradient of its biases.
    if (auto bias = dyn_cast<BiasOp>(op); bias && findStack(bias))
      needed.insert(bias.getInput());
  }
  return needed;
}

/// Whether a cross-entropy reads `value`, in any layout.
bool feedsLoss(Value value) {
  while (value.getDefiningOp() && value.getDefiningOp()->hasTrait<Relayout>())
    value = value.getDefiningOp()->getOperand(0);
  SmallVector<Operation *> users(value.getUsers());
  while (!users.empty()) {
    Operation *user = users.pop_back_val();
    if (isa<CrossEntropyOp>(user))
      return true;
    if (user->hasTrait<Relayout>())
      llvm::append_range(users, user->getUsers());
  }
  return false;
}

/// Writes a backward pass that reads the forward's values directly.
class BackwardWriter {
public:
  BackwardWriter(func::FuncOp forward, func::FuncOp backward)
      : forward(forward), backward(backward),
        builder(ImplicitLocOpBuilder::atBlockEnd(forward.getLoc(), backward.addEntryBlock())),
        adjoints(builder, findNeededValues(forward)) {}

  LogicalResult run() {
    const SmallVector<DictionaryAttr> argumentNames = takeOutputGradients();
    if (argumentNames.empty())
      return emitError(forward.getLoc(), "there is nothing to train, since no result depends on an "
                                         "input activation or on a parameter that is not frozen; "
                                         "freeze fewer parameters");
    differentiateOps();
    const SmallVector<DictionaryAttr> resultNames = returnInputGradients();
    pruneGraph(backward);
    updateFunctionType(backward);
    backward.setAllArgAttrs(argumentNames);
    backward.setAllResultAttrs(resultNames);
    return success();
  }

private:
  SmallVector<DictionaryAttr> takeOutputGradients() {
    SmallVector<DictionaryAttr> names;
    for (auto [index, result] : llvm::enumerate(forward.front().getTerminator()->getOperands())) {
      if (!adjoints.isNeeded(result) || feedsLoss(result))
        continue;
      adjoints.add(result, backward.front().addArgument(result.getType(), result.getLoc()));
      names.push_back(nameGradient(forward.getResultAttr(index, TpoDialect::nameAttrName)));
    }
    return names;
  }

  void differentiateOps() {
    for (Operation *op : llvm::to_vector(
             llvm::make_pointer_range(llvm::reverse(forward.front().without_terminator())))) {
      if (llvm::none_of(op->getResults(), [&](Value result) { return adjoints.hasTerms(result); }))
        continue;
      builder.setLoc(op->getLoc());
      cast<DerivativeOpInterface>(op).differentiate(adjoints);
    }
  }

  SmallVector<DictionaryAttr> returnInputGradients() {
    builder.setLoc(forward.getLoc());
    SmallVector<Value> gradients;
    SmallVector<DictionaryAttr> names;
    for (const BlockArgument input : forward.getArguments()) {
      if (!adjoints.hasTerms(input))
        continue;
      Value gradient = getPlacement(input.getType()) == Placement::Replicated
                           ? adjoints.replicatedSum(input)
                           : adjoints.sum(input);
      if (isa<BlockArgument>(gradient) || llvm::is_contained(gradients, gradient))
        gradient = CopyOp::create(builder, gradient.getType(), gradient);
      gradients.push_back(gradient);
      names.push_back(
          nameGradient(forward.getArgAttr(input.getArgNumber(), TpoDialect::nameAttrName)));
    }
    func::ReturnOp::create(builder, gradients);
    return names;
  }

  func::FuncOp forward;
  func::FuncOp backward;
  ImplicitLocOpBuilder builder;
  Adjoints adjoints;
};

/// Whether `gradient` has come back through both halves of an adapter.
bool isThroughAdapter(Value gradient) {
  auto down = gradient.getDefiningOp<InputGradOp>();
  if (!down)
    return false;
  auto pack = down.getOutputGrad().getDefiningOp<PackOp>();
  Value low = pack ? pack->getOperand(0) : down.getOutputGrad();
  while (auto sum = low.getDefiningOp<AddOp>())
    low = sum.getLhs();
  return isa_and_present<InputGradOp>(low.getDefiningOp());
}

/// Moves an adapter's scale to the half that its gradient meets first, as in the forward pass.
void scaleFirstHalf(InputGradOp down) {
  const Value low = down.getOutputGrad();
  const double scale = down.getScale();
  auto pack = low.getDefiningOp<PackOp>();
  const ValueRange parts = pack ? ValueRange(pack->getOperands()) : ValueRange(low);
  const auto isOwnProduct = [&](Value part) {
    auto up = part.getDefiningOp<InputGradOp>();
    return up && !up.getAddend() && (!pack || part.hasOneUse());
  };
  const auto scalesIt = [&](Operation *user) {
    auto gradient = dyn_cast<WeightGradOp>(user);
    return user == down ||
           (gradient && gradient.getOutputGrad() == low && gradient.getScale() == scale);
  };
  if (!llvm::all_of(parts, isOwnProduct) || !llvm::all_of(low.getUsers(), scalesIt))
    return;
  for (const Value part : parts) {
    auto up = part.getDefiningOp<InputGradOp>();
    up.setScale(up.getScale() * scale);
  }
  for (Operation *user : low.getUsers())
    if (auto gradient = dyn_cast<WeightGradOp>(user))
      gradient.setScale(1);
  down.setScale(1);
}

/// Lets the input gradient of each linear add those of its adapters.
void absorbAdapterGradients(func::FuncOp backward) {
  for (AddOp sum : llvm::make_early_inc_range(backward.getOps<AddOp>()))
    for (const unsigned side : {0, 1}) {
      auto product = sum->getOperand(side).getDefiningOp<InputGradOp>();
      const Value other = sum->getOperand(1 - side);
      if (!product || product.getAddend() || !product->hasOneUse() || !isThroughAdapter(other))
        continue;
      scaleFirstHalf(other.getDefiningOp<InputGradOp>());
      product->moveBefore(sum);
      product.getAddendMutable().assign(other);
      sum.getResult().replaceAllUsesWith(product.getResult());
      sum.erase();
      break;
    }
}

/// Where attention is recomputed, the first one need not write statistics.
void dropUnusedStats(func::FuncOp forward) {
  for (AttentionOp op : llvm::make_early_inc_range(forward.getOps<AttentionOp>())) {
    if (!op.getStats() || !op.getStats().use_empty())
      continue;
    OpBuilder builder(op);
    op.getResult().replaceAllUsesWith(AttentionOp::create(builder, op.getLoc(),
                                                          TypeRange{op.getResult().getType()},
                                                          op.getOperands(), op.getProperties())
                                          .getResult());
    op.erase();
  }
}

struct DifferentiatePass : impl::DifferentiatePassBase<DifferentiatePass> {
  using Base::Base;

  void runOnOperation() override {
    if (failed(findBackward(getOperation()) ? checkNothingIsAsked()
                                            : differentiate(getOperation())))
      signalPassFailure();
  }

  LogicalResult checkNothingIsAsked() {
    if (freeze.empty() && recompute == Recompute::None && !regather)
      return success();
    return emitError(getOperation().getLoc(),
                     "the module is already differentiated, so it is too late to freeze, recompute "
                     "or regather; start from the forward graph alone");
  }

  LogicalResult differentiate(ModuleOp module) {
    FailureOr<func::FuncOp> forward = findEntry(module);
    if (failed(forward))
      return failure();
    const auto tp = module->getAttrOfType<IntegerAttr>(TpoDialect::tpAttrName);
    if (!tp)
      return emitError(module.getLoc(), "the module is not sharded; run --tpo-shard first");
    if (hasRegions(module))
      return emitError(module.getLoc(), "the module already has regions; run --tpo-differentiate "
                                        "before --tpo-form-regions");
    if (Operation *taken = module.lookupSymbol(backwardName))
      return emitError(taken->getLoc(), "the name @backward is reserved; choose another");
    if (failed(refuseAdviceOnlyOps(*forward)) || failed(checkAndPruneGraph(*forward)) ||
        failed(checkIsSharded(*forward)) || failed(checkDerivativesFit(*forward)) ||
        failed(nameTensors(*forward)) || failed(freezeParameters(*forward, freeze)) ||
        failed(markGradients(*forward, tp.getInt())))
      return failure();
    numberStacks(*forward);

    OpBuilder builder(&getContext());
    builder.setInsertionPointAfter(*forward);
    auto backward = func::FuncOp::create(builder, forward->getLoc(), backwardName,
                                         builder.getFunctionType({}, {}));
    backward->setAttr(TpoDialect::backwardAttrName, builder.getUnitAttr());
    if (failed(BackwardWriter(*forward, backward).run())) {
      backward.erase();
      return failure();
    }
    absorbAdapterGradients(backward);
    recomputeValues(*forward, backward, recompute, regather);
    saveValues(*forward, backward);
    dropUnusedStats(*forward);
    return success();
  }
};

} // namespace
} // namespace tpo
