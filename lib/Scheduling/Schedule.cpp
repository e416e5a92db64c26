// Runs the passes from regions to a checked plan, and chooses again if the checker objects.
//
// Checking inside the search would slow every compile, and would miss what later passes get wrong.
#include "Phases.h"
#include "Scheduling/Search/ChoiceText.h"
#include "tpo/Export/ExportPlan.h"
#include "tpo/Scheduling/Passes.h"

using namespace mlir;

namespace tpo {

#define GEN_PASS_DEF_SCHEDULEPASS
#include "lib/Scheduling/Passes.h.inc"

namespace {

constexpr const char *pleaseReport = "; please report this bug, with the command and the model: ";

/// Null unless the fault lies in the steps of a region.
const Choice *findChoice(const plan::Fault &fault, const plan::Plan &plan,
                         ArrayRef<Choice> choices) {
  if (fault.variant < 0)
    return nullptr;
  const plan::Function &function = plan.functions[fault.function];
  const auto *found = llvm::find_if(choices, [&](const Choice &choice) {
    return choice.function == function.name &&
           choice.upToTokens >= function.variants[fault.variant].maxTokens;
  });
  return found == choices.end() ? nullptr : found;
}

class SchedulePass : public impl::SchedulePassBase<SchedulePass> {
public:
  using Base::Base;
  SchedulePass(SchedulePassOptions options, std::vector<Choice> *report)
      : Base(std::move(options)), report(report) {}

  void runOnOperation() override {
    if (failed(schedule(getOperation())))
      signalPassFailure();
  }

private:
  LogicalResult schedule(ModuleOp module) {
    for (DroppedCandidates dropped;;) {
      OwningOpRef<ModuleOp> regions = module.clone();
      std::vector<Choice> choices;
      if (failed(lower(module, dropped, choices)))
        return failure();
      const FailureOr<plan::Plan> plan = exportPlan(module);
      if (failed(plan))
        return failure();
      std::optional<plan::Fault> fault = findFault(*plan);
      if (!fault) {
        if (report)
          llvm::append_range(*report, choices);
        return success();
      }
      const Choice *choice = findChoice(*fault, *plan, choices);
      if (!choice) {
        // Outside the variants lie only the limits that a model can exceed.
        if (fault->variant >= 0)
          fault->message =
              concat("internal error: the checker rejects the plan", pleaseReport, fault->message);
        return reportFault(*fault, module);
      }
      if (failed(drop(*choice, *fault, module, dropped)))
        return failure();
      module.getBodyRegion().takeBody(regions->getBodyRegion());
      module->setAttrs(regions.get()->getAttrDictionary());
    }
  }

  LogicalResult lower(ModuleOp module, const DroppedCandidates &dropped,
                      std::vector<Choice> &choices) {
    OpPassManager passes(ModuleOp::getOperationName());
    passes.addPass(createChooseSchedulePass({cluster, maxTokens, strategy, showAlternatives},
                                            &choices, dropped));
    passes.addPass(createExpandSchedulePass({deterministic}));
    passes.addPass(createAssignLanesPass());
    passes.addPass(createChooseAlgorithmsPass());
    passes.addPass(createLayoutWorkspacePass({mustFit}));
    return runPipeline(passes, module);
  }

  /// Fails if the user asked for this schedule, or if it is the plain one that all others replace.
  LogicalResult drop(const Choice &choice, plan::Fault fault, ModuleOp module,
                     DroppedCandidates &dropped) {
    const Candidate candidate{choice.searchedStrategy,
                              {choice.blocks, choice.isOneShot.value_or(false)}};
    const std::string cause = concat("internal error: the checker rejects the schedule '",
                                     describeCut(choice.strategy, choice.blocks), "'");
    if (strategy == "auto" && !candidate.strategy.empty() && candidate != Candidate() &&
        dropped.add(choice.function, candidate)) {
      emitWarning(UnknownLoc::get(&getContext()),
                  cause + ", so the next best takes its place" + pleaseReport + fault.message);
      return success();
    }
    fault.message = cause + "; try another strategy" + pleaseReport + fault.message;
    return reportFault(fault, module);
  }

  std::vector<Choice> *report = nullptr;
};

} // namespace

std::unique_ptr<Pass> createSchedulePass(SchedulePassOptions options,
                                         std::vector<Choice> *choices) {
  return std::make_unique<SchedulePass>(std::move(options), choices);
}

} // namespace tpo
