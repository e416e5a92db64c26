#include "ExpandFunction.h"

#include "Tpo/ElementTypes.h"
#include "Tpo/Flow.h"
#include "VariantExpander.h"
#include "plan/Limits.h"

using namespace mlir;

namespace tpo {
namespace {

/// Half as much again as an even share. Inboxes are sized by it; more skew costs a second window.
int64_t maxShardRowsFor(int64_t maxTokens, int64_t tp) {
  constexpr int64_t leastRows = 64;
  return std::min(maxTokens, std::max(leastRows, llvm::divideCeilSigned(3 * maxTokens, 2 * tp)));
}

/// The tensors that a function takes and returns, with tuples taken apart.
SmallVector<RankedTensorType> getPassedTensors(func::FuncOp function) {
  SmallVector<RankedTensorType> tensors;
  for (const Type type :
       llvm::concat<const Type>(function.getArgumentTypes(), function.getResultTypes()))
    for (const Type part : getParts(type))
      if (const auto tensor = dyn_cast<RankedTensorType>(part))
        tensors.push_back(tensor);
  return tensors;
}

LogicalResult checkSignature(func::FuncOp function) {
  if (function.isExternal() || !function.getBody().hasOneBlock())
    return emitError(function.getLoc())
           << "@" << function.getSymName() << " must have a body of one block to be scheduled";
  for (const Type type :
       llvm::concat<const Type>(function.getArgumentTypes(), function.getResultTypes()))
    if (!isData(type) && !isWeight(type) && !isVector(type) && !isa<SequencesType>(type))
      return emitError(function.getLoc()) << "@" << function.getSymName() << " passes " << type
                                          << "; use only the types of the tpo dialect";
  for (const RankedTensorType type : getPassedTensors(function)) {
    if (!getPlacement(type) || getPlacement(type) == Placement::Partial)
      return emitError(function.getLoc())
             << "@" << function.getSymName() << " passes " << type
             << ", but only sharded, fully summed tensors can cross a call; run --tpo-shard and "
                "--tpo-form-regions first";
    if (llvm::any_of(type.getShape(), [](int64_t size) { return size > plan::limits::width; }))
      return emitError(function.getLoc()) << type << " is wider than the limit of "
                                          << plan::limits::width << "; use a narrower model";
  }
  return success();
}

void nameArguments(ExpandedFunction &function, func::FuncOp source) {
  Builder builder(source);
  SmallVector<Attribute> names;
  const auto add = [&](ValueRange values) {
    names.push_back(builder.getStringAttr(function.names->of(values)));
  };
  for (const Value argument : source.getArguments())
    if (isData(argument.getType()))
      add(argument);
  for (const Value result : source.front().getTerminator()->getOperands())
    add(result);
  for (const ArrayRef<unsigned> stack : function.weights)
    add(llvm::map_to_vector(stack,
                            [&](unsigned number) -> Value { return source.getArgument(number); }));
  function.op.setNamesAttr(builder.getArrayAttr(names));
}

} // namespace

LogicalResult checkReadyToSchedule(ModuleOp module) {
  if (!module->hasAttr(TpoDialect::tpAttrName))
    return emitError(module.getLoc(), "the module is not sharded; run --tpo-shard first");
  for (auto function : module.getOps<func::FuncOp>()) {
    if (failed(checkSignature(function)))
      return failure();
    for (RmsNormOp norm : function.getOps<RmsNormOp>())
      if (norm.spansRanks() && module->hasAttr(TpoDialect::interleavedQkvAttrName))
        return emitError(norm.getLoc(), "a norm that spans the ranks cannot be used with "
                                        "tpo.interleaved_qkv; store Q, K and V one after another");
    const bool isEntry = function.isPublic();
    for (Operation &op : function.getBody().front().without_terminator()) {
      if (isa<ParameterOp, func::CallOp>(op) != isEntry)
        return emitError(op.getLoc())
               << "'" << op.getName() << "' cannot stand in @" << function.getSymName()
               << " when it is scheduled; run --tpo-form-regions first";
      if (!isEntry && !isa_and_present<TpoDialect>(op.getDialect()))
        return emitError(op.getLoc())
               << "cannot schedule '" << op.getName() << "'; use only ops of the tpo dialect";
    }
  }
  return checkElementTypes(module);
}

bool isRegion(func::FuncOp function) {
  return function.isPrivate() &&
         llvm::none_of(function.getOps(), [](Operation &op) { return runsOnWholeBatch(&op); });
}

void setTarget(ModuleOp module, StringRef cluster, int64_t maxTokens) {
  Builder builder(module);
  module->setAttr(TpoDialect::clusterAttrName, builder.getStringAttr(cluster));
  module->setAttr(TpoDialect::maxTokensAttrName, builder.getI64IntegerAttr(maxTokens));
}

sched::PlanOp createPlan(OpBuilder &builder, ModuleOp module, int64_t maxTokens,
                         StringRef cluster) {
  const int64_t tp = module->getAttrOfType<IntegerAttr>(TpoDialect::tpAttrName).getInt();
  const auto model = module->getAttrOfType<StringAttr>(TpoDialect::modelAttrName);
  const Type dtype = getPlanElementType(module);
  auto op = sched::PlanOp::create(
      builder, module.getLoc(), model ? model.getValue() : "graph", tp, dtype, maxTokens,
      isFlow(module) ? llvm::divideCeilSigned(maxTokens, tp) : maxShardRowsFor(maxTokens, tp),
      cluster,
      /*deterministic=*/false, module->hasAttr(TpoDialect::interleavedQkvAttrName), IntegerAttr(),
      IntegerAttr(), ArrayAttr(), isFlow(module), DenseI64ArrayAttr());
  builder.createBlock(&op.getRegion());
  return op;
}

FailureOr<ExpandedFunction> expandFunction(OpBuilder &builder, func::FuncOp source,
                                           ArrayRef<ScheduleAttr> schedules,
                                           const ValueNames *names) {
  const OpBuilder::InsertionGuard guard(builder);
  const Location loc = source.getLoc();
  const auto inputs = llvm::filter_to_vector(
      source.getArguments(), [](BlockArgument argument) { return isData(argument.getType()); });
  ExpandedFunction function{.op = sched::FunctionOp::create(builder, loc, source.getSymName(),
                                                            inputs.size(), source.getNumResults(),
                                                            ArrayAttr()),
                            .names = names};
  Block *body = builder.createBlock(&function.op.getRegion());
  auto parent = function.op->getParentOfType<sched::PlanOp>();
  const auto addArgument = [&](Type data, Attribute blockOrder) {
    body->addArgument(builder.getType<sched::BufferType>(
                          getPassedShape(data, blockOrder != nullptr, parent.getDtype())),
                      loc);
  };
  for (const BlockArgument input : inputs)
    addArgument(input.getType(),
                source.getArgAttr(input.getArgNumber(), TpoDialect::blockOrderAttrName));
  for (auto [index, type] : llvm::enumerate(source.getResultTypes()))
    addArgument(type, source.getResultAttr(index, TpoDialect::blockOrderAttrName));

  const auto tp = static_cast<int>(parent.getTp());
  for (const ScheduleAttr schedule : schedules) {
    const Strategy *strategy = findStrategy(schedule.getStrategy());
    if (strategy == nullptr)
      return emitError(loc, "unknown strategy '")
             << schedule.getStrategy() << "'; use " << listStrategies();
    if (llvm::Error error =
            verifyRoutes(*strategy, tp, static_cast<int>(schedule.getBlocks().size())))
      return emitError(loc, toString(std::move(error)));
    auto variant =
        sched::VariantOp::create(builder, loc, schedule.getStrategy(), schedule.getUpTo(),
                                 schedule.getBlocks(), schedule.getAlign());
    variant.getRegion().emplaceBlock();
    if (failed(VariantExpander(source, function, variant, *strategy, schedule.getOneShot()).run()))
      return failure();
  }
  if (names)
    nameArguments(function, source);
  return function;
}

} // namespace tpo
