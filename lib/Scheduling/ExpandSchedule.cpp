#include "Conversion/ExpandEntries.h"
#include "Scheduling/Phases.h"
#include "Transforms/Fusion/FuseKernels.h"
#include "tpo/Scheduling/Passes.h"

using namespace mlir;

namespace tpo {

#define GEN_PASS_DEF_EXPANDSCHEDULEPASS
#include "lib/Scheduling/Passes.h.inc"

namespace {

/// A function's schedules, cut off at the plan's capacity.
FailureOr<SmallVector<ScheduleAttr>> schedulesOf(func::FuncOp function, int64_t maxTokens) {
  MLIRContext *context = function.getContext();
  if (!isRegion(function))
    return SmallVector{ScheduleAttr::get(context, plan::strategies::serial, maxTokens, {1}, 1)};
  SmallVector<ScheduleAttr> schedules;
  if (const auto listed = function->getAttrOfType<ArrayAttr>(TpoDialect::schedulesAttrName))
    for (const ScheduleAttr schedule : listed.getAsRange<ScheduleAttr>()) {
      schedules.push_back(ScheduleAttr::get(
          context, schedule.getStrategy(), std::min(schedule.getUpTo(), maxTokens),
          schedule.getBlocks(), schedule.getAlign(), schedule.getOneShot()));
      if (schedule.getUpTo() >= maxTokens)
        return schedules;
    }
  return emitError(function.getLoc()) << "@" << function.getSymName() << " has no schedule for "
                                      << maxTokens << " tokens; run --tpo-choose-schedule first";
}

} // namespace

FailureOr<sched::PlanOp> expandSchedules(ModuleOp module) {
  const auto maxTokens = module->getAttrOfType<IntegerAttr>(TpoDialect::maxTokensAttrName);
  const auto cluster = module->getAttrOfType<StringAttr>(TpoDialect::clusterAttrName);
  if (!maxTokens || !cluster)
    return emitError(module.getLoc(), "the module lacks tpo.max_tokens or tpo.cluster; run "
                                      "--tpo-choose-schedule first");
  const auto sources = llvm::to_vector(module.getOps<func::FuncOp>());
  const FailureOr<Entries> entries = findEntries(module);
  if (failed(entries))
    return failure();

  ValueNames names;
  names.addEntry(entries->forward);
  if (entries->backward)
    names.addEntry(entries->backward);

  auto builder = OpBuilder::atBlockEnd(module.getBody());
  const sched::PlanOp plan = createPlan(builder, module, maxTokens.getInt(), cluster);
  llvm::StringMap<ExpandedFunction> functions;
  for (func::FuncOp source : sources) {
    if (source.isPublic())
      continue;
    const auto schedules = schedulesOf(source, maxTokens.getInt());
    if (failed(schedules))
      return failure();
    auto function = expandFunction(builder, source, *schedules, &names);
    if (failed(function))
      return failure();
    functions[source.getSymName()] = std::move(*function);
  }
  if (failed(expandEntries(builder, *entries, functions)))
    return failure();

  for (func::FuncOp source : sources)
    source.erase();
  for (const StringRef moved :
       {TpoDialect::modelAttrName, TpoDialect::tpAttrName, TpoDialect::clusterAttrName,
        TpoDialect::maxTokensAttrName, TpoDialect::interleavedQkvAttrName})
    module->removeAttr(moved);
  return plan;
}

namespace {

struct ExpandSchedulePass : impl::ExpandSchedulePassBase<ExpandSchedulePass> {
  using Base::Base;

  void runOnOperation() override {
    if (failed(checkReadyToSchedule(getOperation())))
      return signalPassFailure();
    fuseKernels(getOperation());
    FailureOr<sched::PlanOp> plan = expandSchedules(getOperation());
    if (failed(plan))
      return signalPassFailure();
    plan->setDeterministic(deterministic);
  }
};

} // namespace
} // namespace tpo
