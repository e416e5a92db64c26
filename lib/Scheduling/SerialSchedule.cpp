#include "tpo/Scheduling/SerialSchedule.h"

#include "Conversion/ExpandFunction.h"
#include "Tpo/Flow.h"
#include "plan/serial/SerialPlan.h"
#include "tpo/Export/ExportPlan.h"
#include "tpo/Scheduling/Passes.h"

#include "mlir/Pass/PassInstrumentation.h"

using namespace mlir;

namespace tpo {
namespace {

class RegionKeeper final : public PassInstrumentation {
public:
  explicit RegionKeeper(OwningOpRef<ModuleOp> &regions) : regions(regions) {}

  void runBeforePass(Pass *pass, Operation *op) override {
    if (!regions && pass->getArgument() == "tpo-schedule")
      regions = cast<ModuleOp>(op).clone();
  }

private:
  OwningOpRef<ModuleOp> &regions;
};

/// An all-reduce is one call of NCCL's up to a size whose inbox takes no more room than the others.
ArrayAttr getSerialSchedules(func::FuncOp region, const plan::Plan &plan) {
  constexpr int64_t mostOneShotTokens = 256;
  MLIRContext *context = region.getContext();
  const int64_t oneShotTokens = std::min(mostOneShotTokens, plan.maxTokens / plan.tp);
  SmallVector<Attribute> schedules;
  if (oneShotTokens > 0 &&
      region.walk([](AllReduceOp) { return WalkResult::interrupt(); }).wasInterrupted())
    schedules.push_back(
        ScheduleAttr::get(context, plan::strategies::serial, oneShotTokens, {1}, 1, true));
  schedules.push_back(ScheduleAttr::get(context, plan::strategies::serial, plan.maxTokens, {1}, 1));
  return ArrayAttr::get(context, schedules);
}

bool needsSerialVariants(const plan::Function &function) {
  return llvm::any_of(function.variants, [](const plan::Variant &variant) {
    return variant.blocks.size() > 1 || !plan::isSerial(variant);
  });
}

} // namespace

void keepRegions(PassManager &passes, OwningOpRef<ModuleOp> &regions) {
  passes.addInstrumentation(std::make_unique<RegionKeeper>(regions));
}

LogicalResult addSerialSchedule(ModuleOp regions, plan::Plan &plan) {
  if (plan.tp == 1 || llvm::none_of(plan.functions, needsSerialVariants))
    return success();
  if (Operation *reference = regions.lookupSymbol(TpoDialect::referenceModuleName))
    reference->erase();
  if (ModuleOp flow = findFlow(regions))
    flow.erase();
  for (func::FuncOp region : regions.getOps<func::FuncOp>())
    if (isRegion(region))
      region->setAttr(TpoDialect::schedulesAttrName, getSerialSchedules(region, plan));
  setTarget(regions, plan.cluster, plan.maxTokens);

  PassManager passes(regions.getContext());
  // The result is validated as a plan.
  passes.enableVerifier(false);
  passes.addPass(createExpandSchedulePass());
  passes.addPass(createAssignLanesPass());
  passes.addPass(createLayoutWorkspacePass({/*mustFit=*/false}));
  if (failed(passes.run(regions)))
    return failure();
  FailureOr<plan::Plan> serial = exportPlan(regions);
  if (failed(serial))
    return failure();
  if (serial->tensors != plan.tensors || serial->calls != plan.calls ||
      serial->backwardCalls != plan.backwardCalls)
    return emitError(regions.getLoc(), "internal error: the serial schedule takes other tensors; "
                                       "please report this bug, with the command and the model");

  for (auto [function, plain] : llvm::zip_equal(plan.functions, serial->functions))
    if (needsSerialVariants(function))
      function.serialVariants = std::move(plain.variants);
  plan.scratchBytes = std::max(plan.scratchBytes, serial->scratchBytes);
  plan.sharedBytes = std::max(plan.sharedBytes, serial->sharedBytes);
  return success();
}

} // namespace tpo
