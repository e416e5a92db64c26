#include "tpo/Scheduling/Estimate.h"

#include "Conversion/ExpandEntries.h"
#include "GroupChooser.h"
#include "Scheduling/Phases.h"
#include "tpo/Export/ExportSched.h"

using namespace mlir;

namespace tpo {
namespace {

bool isAnySearched(const CalledRegions &group, func::FuncOp forward,
                   function_ref<bool(size_t)> isSearched) {
  for (auto [index, call] : llvm::enumerate(forward.getOps<func::CallOp>()))
    for (CalledRegion member : group)
      if (call.getCallee() == member.function.getSymName() && isSearched(index))
        return true;
  return false;
}

} // namespace

LogicalResult prepareGraph(ModuleOp module, const CompileOptions &options) {
  module.getContext()->loadDialect<sched::SchedDialect>();
  PassManager passes(module.getContext());
  passes.enableVerifier(false);
  CompileOptions ofRegions = options;
  ofRegions.flow = FlowMode::Never;
  addGraphPasses(passes, ofRegions);
  return failure(failed(passes.run(module)) || failed(checkReadyToSchedule(module)));
}

FailureOr<plan::Plan> scheduleFor(ModuleOp prepared, const Cluster &cluster, int64_t tokens,
                                  const std::optional<std::string> &forced,
                                  function_ref<bool(size_t)> isSearched) {
  OwningOpRef<ModuleOp> module = prepared.clone();
  const FailureOr<Entries> entries = findEntries(*module);
  if (failed(entries))
    return failure();
  OpBuilder builder(prepared.getContext());
  const OwningOpRef<sched::PlanOp> scratch = createPlan(builder, *module, tokens, cluster.name);
  for (const CalledRegions &group : findRegionGroups(*module)) {
    const bool searches = !isSearched || isAnySearched(group, entries->forward, isSearched);
    if (failed(chooseSchedules(group, cluster, *scratch,
                               searches ? forced : plan::strategies::serial, tokens)))
      return failure();
  }
  setTarget(*module, cluster.name, tokens);
  const FailureOr<sched::PlanOp> plan = expandSchedules(*module);
  if (failed(plan) || failed(assignLanes(*plan, cluster)))
    return failure();
  return exportSchedule(*plan);
}

} // namespace tpo
