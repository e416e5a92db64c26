// Runs the passes from regions to a checked plan, and chooses again if the checker objects.
//
// Checking inside the search would slow every compile, and would miss what later passes get wrong.
#include "Phases.h"
#include "Scheduling/Flow/KeepFlow.h"
#include "Scheduling/LoadCluster.h"
#include "Scheduling/Memory/MemoryCheck.h"
#include "Scheduling/Search/ChoiceText.h"
#include "Tpo/Flow.h"
#include "plan/check/Checker.h"
#include "plan/validate/Validate.h"
#include "tpo/Export/ExportPlan.h"
#include "tpo/Export/ExportSched.h"
#include "tpo/Scheduling/Passes.h"

#include "mlir/IR/Remarks.h"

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
    ModuleOp module = getOperation();
    OwningOpRef<ModuleOp> flow = findFlow(module);
    if (flow)
      flow.get()->remove();
    FailureOr<plan::Plan> regions = schedule(module);
    if (failed(regions))
      return signalPassFailure();
    if (!flow)
      return;
    module.push_back(flow.release());
    if (failed(scheduleFlow(module, std::move(*regions))))
      signalPassFailure();
  }

private:
  FailureOr<plan::Plan> schedule(ModuleOp module) {
    for (DroppedCandidates dropped;;) {
      OwningOpRef<ModuleOp> regions = module.clone();
      std::vector<Choice> choices;
      if (failed(lower(module, dropped, choices)) || failed(layOut(module, mustFit)))
        return failure();
      FailureOr<plan::Plan> plan = exportPlan(module);
      if (failed(plan))
        return failure();
      std::optional<plan::Fault> fault = findFault(*plan);
      if (!fault) {
        if (report)
          llvm::append_range(*report, choices);
        return plan;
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
    return runPipeline(passes, module);
  }

  LogicalResult layOut(ModuleOp module, bool refusesTooLarge) {
    OpPassManager passes(ModuleOp::getOperationName());
    if (!isFlow(module))
      passes.addPass(createChooseAlgorithmsPass());
    passes.addPass(createLayoutWorkspacePass({refusesTooLarge}));
    return runPipeline(passes, module);
  }

  /// Unless the flow was asked for, a fault in it only costs the plan its flow.
  LogicalResult scheduleFlow(ModuleOp module, plan::Plan plan) {
    if (alwaysFlows)
      return addFlow(module, plan);
    std::string cause;
    {
      const ScopedDiagnosticHandler handler(&getContext(), [&](Diagnostic &diagnostic) {
        if (diagnostic.getSeverity() != DiagnosticSeverity::Error)
          return failure();
        if (cause.empty())
          cause = diagnostic.str();
        return success();
      });
      if (succeeded(addFlow(module, plan)))
        return success();
    }
    if (!cause.empty())
      emitWarning(UnknownLoc::get(&getContext()), "no block will flow through attention: ")
          << cause;
    findFlow(module).erase();
    return success();
  }

  /// Fails with no error where the flow does not pay, or has no room, and was not asked for.
  LogicalResult addFlow(ModuleOp module, plan::Plan &plan) {
    const ModuleOp flow = findFlow(module);
    const FailureOr<Cluster> profile = loadClusterOrReport(cluster, module.getLoc());
    std::vector<Choice> choices;
    if (failed(profile) || failed(lower(flow, {}, choices)))
      return failure();
    const sched::PlanOp op = *getPlan(flow);
    const std::vector<plan::Range> served =
        alwaysFlows ? std::vector{plan::Range{1, plan.maxTokens}}
                    : findFasterRanges(*profile, plan, exportSchedule(op));
    if (served.empty())
      return failure();
    serveOnly(op, served);
    if (failed(layOut(flow, /*refusesTooLarge=*/false)) || failed(exportFlow(flow, plan)) ||
        failed(checkFlow(plan, module)))
      return failure();
    if (const std::optional<std::string> error = checkMemory(plan, *profile); error && mustFit)
      return alwaysFlows ? emitError(module.getLoc(), *error) : failure();

    for (const plan::Range range : served) {
      const std::string tokens = concat(range.begin, " to ", range.end() - 1);
      remark::passed(module.getLoc(),
                     remark::RemarkOpts::name(StringAttr::get(&getContext(), "flow:" + tokens))
                         .category("tpo-flow"))
          << StringRef("blocks flow through attention from " + tokens + " tokens");
    }
    if (report)
      llvm::append_range(*report, keepChoicesFor(choices, served));
    return success();
  }

  /// The regions have passed already.
  static LogicalResult checkFlow(const plan::Plan &plan, ModuleOp module) {
    std::optional<plan::Fault> fault;
    try {
      plan::validate(plan);
      if (const std::optional<plan::Fault> own = plan::checkPlan(plan.flows.front()))
        fault = own->inFlow();
    } catch (const plan::FaultError &error) {
      fault = error.fault;
    }
    if (!fault)
      return success();
    fault->message =
        concat("internal error: the checker rejects the flow", pleaseReport, fault->message);
    return reportFault(*fault, module);
  }

  /// Fails if the user asked for this schedule, or if it is the plain one that all others replace.
  LogicalResult drop(const Choice &choice, plan::Fault fault, ModuleOp module,
                     DroppedCandidates &dropped) {
    const Candidate candidate{choice.searchedStrategy,
                              {choice.searchedBlocks, choice.isOneShot.value_or(false)}};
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
