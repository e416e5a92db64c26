#include "ChoiceText.h"
#include "Conversion/ExpandFunction.h"
#include "GroupChooser.h"
#include "Scheduling/LoadCluster.h"
#include "Scheduling/Phases.h"
#include "Tpo/Flow.h"
#include "Transforms/Fusion/FuseKernels.h"
#include "plan/Limits.h"
#include "support/Count.h"
#include "support/Error.h"
#include "tpo/Conversion/Strategy.h"
#include "tpo/Scheduling/Passes.h"

#include "mlir/IR/Remarks.h"

using namespace mlir;

namespace tpo {

#define GEN_PASS_DEF_CHOOSESCHEDULEPASS
#include "lib/Scheduling/Passes.h.inc"

namespace {

void emitRemarks(func::FuncOp region, const Choice &choice, bool showsAlternatives) {
  // --remark-policy=final keeps one remark for each name, and reads the name only at the end.
  const auto named = [&](const std::string &name) {
    return remark::RemarkOpts::name(StringAttr::get(region.getContext(), name))
        .category("tpo-schedule")
        .function(region.getSymName());
  };
  const std::string range = concat(choice.function, ":", choice.fromTokens, "-", choice.upToTokens);
  const auto emit = choice.strategy == plan::strategies::serial ? remark::missed : remark::passed;
  emit(region.getLoc(), named(range)) << StringRef(describe(choice));
  if (showsAlternatives)
    for (const Alternative &alternative : choice.alternatives)
      remark::analysis(region.getLoc(), named(range + ":" + alternative.strategy))
          << StringRef(describe(alternative));
}

class ChooseSchedulePass : public impl::ChooseSchedulePassBase<ChooseSchedulePass> {
public:
  using Base::Base;
  ChooseSchedulePass(ChooseSchedulePassOptions options, std::vector<Choice> *report,
                     DroppedCandidates dropped)
      : Base(std::move(options)), report(report), dropped(std::move(dropped)) {}

  void runOnOperation() override {
    if (failed(checkOptions()) || failed(choose(getOperation())))
      signalPassFailure();
  }

private:
  LogicalResult checkOptions() {
    const Location nowhere = UnknownLoc::get(&getContext());
    const std::optional<int64_t> count = readCount(maxTokens);
    if (!count)
      return emitError(nowhere) << "max-tokens cannot be '" << maxTokens.getValue()
                                << "'; give a count, as in 16k";
    capacity = *count;
    if (capacity < 1 || capacity > plan::limits::tokens)
      return emitError(nowhere) << "a capacity of " << capacity
                                << " tokens is out of range; use 1 to " << plan::limits::tokens;
    if (strategy == "auto" || findStrategy(strategy) != nullptr)
      return success();
    return emitError(nowhere) << "unknown strategy '" << strategy.getValue() << "'; use auto, "
                              << listStrategies();
  }

  LogicalResult choose(ModuleOp module) {
    if (failed(checkReadyToSchedule(module)))
      return failure();
    fuseKernels(module);
    const FailureOr<Cluster> profile = loadClusterOrReport(cluster, UnknownLoc::get(&getContext()));
    if (failed(profile))
      return failure();
    std::optional<std::string> forced;
    if (strategy != "auto")
      forced = strategy.getValue();

    OpBuilder builder(&getContext());
    const OwningOpRef<sched::PlanOp> scratch = createPlan(builder, module, capacity, cluster);
    llvm::StringMap<std::vector<Choice>> byRegion;
    for (const CalledRegions &group : findRegionGroups(module)) {
      const auto choices =
          chooseSchedules(group, *profile, *scratch, forced, /*leastTokens=*/1, dropped);
      if (failed(choices))
        return failure();
      for (const Choice &choice : *choices)
        byRegion[choice.function].push_back(choice);
    }
    for (func::FuncOp region : module.getOps<func::FuncOp>())
      for (const Choice &choice : byRegion[region.getSymName()]) {
        // Which of a flow's choices count is decided later.
        if (!isFlow(module))
          emitRemarks(region, choice, showAlternatives);
        if (report)
          report->push_back(choice);
      }
    setTarget(module, cluster, capacity);
    return success();
  }

  int64_t capacity = 0;
  std::vector<Choice> *report = nullptr;
  DroppedCandidates dropped;
};

} // namespace

std::unique_ptr<Pass> createChooseSchedulePass(ChooseSchedulePassOptions options,
                                               std::vector<Choice> *choices,
                                               DroppedCandidates dropped) {
  return std::make_unique<ChooseSchedulePass>(std::move(options), choices, std::move(dropped));
}

} // namespace tpo
