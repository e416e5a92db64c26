#include "property/Compile.h"

#include "Sched/SchedOps.h"
#include "support/Error.h"
#include "tpo/Export/ExportPlan.h"
#include "tpo/Scheduling/Pipeline.h"

#include "mlir/AsmParser/AsmParser.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/IR/Remarks.h"
#include "mlir/Parser/Parser.h"
#include "mlir/Pass/Pass.h"
#include "mlir/Pass/PassInstrumentation.h"

using namespace mlir;

namespace tpo::property {
namespace {

/// Stands in for a user who stops the pipeline once regions exist, and edits them.
class SetSchedules : public PassInstrumentation {
public:
  explicit SetSchedules(Attribute schedules) : schedules(schedules) {}

  void runAfterPass(Pass *pass, Operation *module) override {
    if (pass->getArgument() != "tpo-form-regions")
      return;
    module->walk([&](func::FuncOp function) {
      if (function->hasAttr("tpo.region"))
        function->setAttr("tpo.schedules", schedules);
    });
  }

private:
  Attribute schedules;
};

class SpoilLanes : public PassInstrumentation {
public:
  explicit SpoilLanes(std::vector<std::string> strategies) : strategies(std::move(strategies)) {}

  void runAfterPass(Pass *pass, Operation *module) override {
    if (pass->getArgument() == "sched-assign-lanes")
      module->walk([&](sched::VariantOp variant) {
        if (llvm::is_contained(strategies, variant.getStrategy()))
          for (sched::StepOpInterface step : variant.getSteps())
            step.getAfterMutable().clear();
      });
  }

private:
  std::vector<std::string> strategies;
};

FailureOr<plan::Plan> compileIn(MLIRContext &context, const Job &job) {
  const OwningOpRef<ModuleOp> module = parseSourceString<ModuleOp>(job.graph, &context);
  if (!module)
    return failure();
  const FlowMode unasked = job.schedules.empty() ? FlowMode::Auto : FlowMode::Never;
  PassManager passes = PassManager::on<ModuleOp>(&context);
  buildPipeline(passes, {.tp = job.tp,
                         .cluster = job.cluster,
                         .maxTokens = job.maxTokens,
                         .strategy = job.strategy,
                         .isSequenceParallel = job.isSequenceParallel,
                         .mustFit = false,
                         .isTraining = job.isTraining,
                         .recompute = *parseRecompute(job.recompute),
                         .regathers = job.regathers,
                         .flow = job.flows ? FlowMode::Always : unasked});
  if (!job.schedules.empty()) {
    const Attribute schedules = parseAttribute(job.schedules, &context);
    if (!schedules)
      return failure();
    passes.addInstrumentation(std::make_unique<SetSchedules>(schedules));
  }
  passes.addInstrumentation(std::make_unique<SpoilLanes>(job.spoiledStrategies));
  if (failed(passes.run(*module)))
    return failure();
  return exportPlan(*module);
}

} // namespace

plan::Plan compile(const Job &job, std::string *remarks) {
  DialectRegistry registry;
  registerDialects(registry);
  MLIRContext context(registry, MLIRContext::Threading::DISABLED);
  context.printOpOnDiagnostic(false);
  std::string errors;
  const ScopedDiagnosticHandler handler(&context, [&](const Diagnostic &diagnostic) {
    if (diagnostic.getSeverity() == DiagnosticSeverity::Error ||
        (diagnostic.getSeverity() == DiagnosticSeverity::Warning && !remarks))
      errors += diagnostic.str() + "\n";
    else if (remarks)
      *remarks += diagnostic.str() + "\n";
  });
  if (remarks &&
      failed(remark::enableOptimizationRemarks(
          context, nullptr, std::make_unique<remark::RemarkEmittingPolicyAll>(),
          {.all = "tpo-schedule", .passed = "", .missed = ""}, /*printAsEmitRemarks=*/true)))
    errors += "cannot enable remarks\n";
  FailureOr<plan::Plan> plan = compileIn(context, job);
  if (failed(plan) || !errors.empty())
    throw Error(ErrorKind::InvalidArgument, errors);
  return std::move(*plan);
}

} // namespace tpo::property
