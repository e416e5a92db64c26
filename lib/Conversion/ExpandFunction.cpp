#include "ExpandFunction.h"

#include "ExpandVariant.h"
#include "plan/Limits.h"

#include "mlir/IR/TypeUtilities.h"

using namespace mlir;

namespace tpo {
namespace {

/// Half as much again as an even share. Inboxes are sized by it; more skew costs a second window.
int64_t maxShardRowsFor(int64_t maxTokens, int64_t tp) {
  constexpr int64_t leastRows = 64;
  return std::min(maxTokens, std::max(leastRows, llvm::divideCeilSigned(3 * maxTokens, 2 * tp)));
}

LogicalResult checkSignature(func::FuncOp function) {
  if (function.isExternal() || !function.getBody().hasOneBlock())
    return emitError(function.getLoc())
           << "@" << function.getSymName() << " must have a body of one block to be scheduled";
  for (const Type type :
       llvm::concat<const Type>(function.getArgumentTypes(), function.getResultTypes())) {
    if (isa<SequencesType>(type))
      continue;
    if (!getPlacement(type) || getPlacement(type) == Placement::Partial)
      return emitError(function.getLoc())
             << "@" << function.getSymName() << " passes " << type
             << ", but only sharded, fully summed tensors can cross a call; run --tpo-shard and "
                "--tpo-form-regions first";
    if (llvm::any_of(cast<ShapedType>(type).getShape(),
                     [](int64_t size) { return size > plan::limits::width; }))
      return emitError(function.getLoc()) << type << " is wider than the limit of "
                                          << plan::limits::width << "; use a narrower model";
  }
  return success();
}

} // namespace

LogicalResult checkReadyToSchedule(ModuleOp module) {
  if (!module->hasAttr(TpoDialect::tpAttrName))
    return emitError(module.getLoc(), "the module is not sharded; run --tpo-shard first");
  for (auto function : module.getOps<func::FuncOp>()) {
    if (failed(checkSignature(function)))
      return failure();
    const bool isEntry = function.isPublic();
    for (Operation &op : function.getBody().front().without_terminator())
      if (isa<ParameterOp, func::CallOp>(op) != isEntry)
        return emitError(op.getLoc())
               << "'" << op.getName() << "' cannot stand in @" << function.getSymName()
               << " when it is scheduled; run --tpo-form-regions first";
  }
  return success();
}

sched::PlanOp createPlan(OpBuilder &builder, ModuleOp module, int64_t maxTokens,
                         StringRef cluster) {
  const int64_t tp = module->getAttrOfType<IntegerAttr>(TpoDialect::tpAttrName).getInt();
  const auto model = module->getAttrOfType<StringAttr>(TpoDialect::modelAttrName);
  Type dtype = builder.getType<BFloat16Type>();
  for (auto function : module.getOps<func::FuncOp>())
    for (const Type type : function.getResultTypes())
      dtype = getElementTypeOrSelf(type);
  auto op = sched::PlanOp::create(builder, module.getLoc(), model ? model.getValue() : "graph", tp,
                                  dtype, maxTokens, maxShardRowsFor(maxTokens, tp), cluster,
                                  IntegerAttr(), IntegerAttr());
  builder.createBlock(&op.getRegion());
  return op;
}

sched::BufferType getArgumentType(Type activation) {
  const bool ownRows = getPlacement(activation) == Placement::Split0;
  return sched::BufferType::get(activation.getContext(),
                                ownRows ? plan::RowSpace::Shard : plan::RowSpace::Tokens,
                                getExtent(activation, 1));
}

FailureOr<ExpandedFunction> expandFunction(OpBuilder &builder, func::FuncOp source,
                                           ArrayRef<ScheduleAttr> schedules) {
  const auto kernels = formKernels(source);
  if (failed(kernels))
    return failure();

  const OpBuilder::InsertionGuard guard(builder);
  const Location loc = source.getLoc();
  const auto inputs = llvm::filter_to_vector(source.getArgumentTypes(), isActivation);
  ExpandedFunction function{sched::FunctionOp::create(builder, loc, source.getSymName(),
                                                      inputs.size(), source.getNumResults())};
  Block *body = builder.createBlock(&function.op.getRegion());
  for (const Type type : llvm::concat<const Type>(inputs, source.getResultTypes()))
    body->addArgument(getArgumentType(type), loc);

  for (const ScheduleAttr schedule : schedules) {
    auto variant =
        sched::VariantOp::create(builder, loc, static_cast<sched::Strategy>(schedule.getStrategy()),
                                 schedule.getUpTo(), schedule.getBlocks(), schedule.getAlign());
    variant.getRegion().emplaceBlock();
    expandVariant(source, *kernels, function, variant);
  }
  return function;
}

} // namespace tpo
