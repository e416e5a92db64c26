#include "plan/check/Checker.h"
#include "plan/json/PlanJson.h"
#include "plan/validate/Validate.h"
#include "tpo/Export/ExportPlan.h"
#include "tpo/Export/ExportSched.h"

#include "Tpo/Flow.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/Tools/mlir-translate/Translation.h"
#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/Regex.h"

using namespace mlir;

namespace tpo {
namespace {

/// A plan has only numbers for a variant's buffers and weights. This puts the IR's names after
/// them.
std::string addNames(StringRef message, sched::VariantOp variant) {
  auto function = variant->getParentOfType<sched::FunctionOp>();
  const SmallVector<Value> weights(function.getWeights());
  SmallVector<Value> buffers(function.getBuffers());
  llvm::append_range(buffers, variant.getOps<sched::BufferOp>());

  const llvm::Regex mention("(buffer|weight) ([0-9]+)");
  std::string named;
  for (SmallVector<StringRef, 3> match; mention.match(message, &match);) {
    const size_t length = match[0].end() - message.begin();
    named += message.take_front(length);
    message = message.drop_front(length);
    const ArrayRef<Value> values = match[1] == "buffer" ? buffers : weights;
    if (size_t index = 0; llvm::to_integer(match[2], index) && index < values.size())
      if (const StringRef name = sched::getModelName(values[index]); !name.empty())
        named += " '" + name.str() + "'";
  }
  return named + message.str();
}

} // namespace

LogicalResult reportFault(const plan::Fault &fault, ModuleOp module) {
  if (fault.isInFlow)
    module = findFlow(module);
  sched::PlanOp op = *module.getOps<sched::PlanOp>().begin();
  if (fault.function < 0)
    return emitError(op.getLoc(), fault.message);
  auto function = *std::next(op.getOps<sched::FunctionOp>().begin(), fault.function);
  if (fault.variant < 0)
    return emitError(function.getLoc(), fault.message);
  auto variant = *std::next(function.getOps<sched::VariantOp>().begin(), fault.variant);
  const std::string message = addNames(fault.message, variant);
  if (fault.buffer >= 0)
    return emitError((*std::next(variant.getOps<sched::BufferOp>().begin(), fault.buffer)).getLoc(),
                     message);
  if (fault.step < 0)
    return emitError(variant.getLoc(), message);
  SmallVector<sched::StepOpInterface> steps = variant.getSteps();
  InFlightDiagnostic error = emitError(steps[fault.step].getLoc(), message);
  if (fault.otherStep >= 0 && fault.otherStep != fault.step)
    error.attachNote(steps[fault.otherStep].getLoc()) << "step " << fault.otherStep << " is here";
  return error;
}

std::optional<plan::Fault> findFault(const plan::Plan &plan) {
  try {
    plan::validate(plan);
  } catch (const plan::FaultError &error) {
    return error.fault;
  } catch (const Error &error) {
    return plan::Fault{error.what()};
  }
  return plan::checkPlan(plan);
}

FailureOr<plan::Plan> exportCheckedPlan(ModuleOp module) {
  FailureOr<plan::Plan> plan = exportPlan(module);
  if (failed(plan))
    return failure();
  if (const std::optional<plan::Fault> fault = findFault(*plan))
    return reportFault(*fault, module);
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
