#include "plan/Checker.h"
#include "plan/Error.h"
#include "plan/PlanJson.h"
#include "plan/Validate.h"
#include "tpo/Export/ExportPlan.h"
#include "tpo/Export/ExportSched.h"

#include "Tpo/TpoDialect.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/Tools/mlir-translate/Translation.h"

using namespace mlir;

namespace tpo {
namespace {

/// The narrowest op that the fault names.
Location locate(const plan::Fault &fault, sched::PlanOp op) {
  if (fault.function < 0)
    return op.getLoc();
  auto function = *std::next(op.getOps<sched::FunctionOp>().begin(), fault.function);
  if (fault.variant < 0)
    return function.getLoc();
  auto variant = *std::next(function.getOps<sched::VariantOp>().begin(), fault.variant);
  return fault.step < 0 ? variant.getLoc() : variant.getSteps()[fault.step].getLoc();
}

std::optional<plan::Fault> findFault(const plan::Plan &plan) {
  try {
    plan::validate(plan);
  } catch (const Error &error) {
    return plan::Fault{error.what()};
  }
  return plan::checkPlan(plan);
}

} // namespace

FailureOr<plan::Plan> exportCheckedPlan(ModuleOp module) {
  FailureOr<plan::Plan> plan = exportPlan(module);
  if (failed(plan))
    return failure();
  if (const std::optional<plan::Fault> fault = findFault(*plan))
    return emitError(locate(*fault, *module.getOps<sched::PlanOp>().begin()), fault->message);
  return plan;
}

void registerExportPlanTranslation() {
  static const TranslateFromMLIRRegistration registration(
      "export-plan", "Write a sched.plan as the JSON that the runtime loads",
      [](ModuleOp module, raw_ostream &output) {
        const FailureOr<plan::Plan> plan = exportCheckedPlan(module);
        if (succeeded(plan))
          output << plan::toJson(*plan);
        return success(succeeded(plan));
      },
      [](DialectRegistry &registry) {
        registry.insert<TpoDialect, sched::SchedDialect, func::FuncDialect>();
      });
}

} // namespace tpo
