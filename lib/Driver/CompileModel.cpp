#include "tpo/Driver/CompileModel.h"

#include "plan/validate/Validate.h"
#include "support/Error.h"
#include "tpo/Export/ExportPlan.h"
#include "tpo/Import/GraphFile.h"
#include "tpo/Scheduling/SerialSchedule.h"

#include "llvm/ADT/StringSet.h"

namespace tpo {
namespace {

std::string getFirstLine(const mlir::Diagnostic &diagnostic) {
  return llvm::StringRef(diagnostic.str()).split('\n').first.str();
}

std::string describe(mlir::FileLineColLoc position) {
  return concat(position.getFilename().str(), ":", position.getLine(), ":", position.getColumn());
}

/// One line, which starts with a position where the user wrote the IR.
std::string describe(const mlir::Diagnostic &diagnostic, const ModelSource &source) {
  const auto position = diagnostic.getLocation()->findInstanceOf<mlir::FileLineColLoc>();
  if (!position || !source.isGraphFile())
    return getFirstLine(diagnostic);
  return concat(describe(position), ": ", getFirstLine(diagnostic));
}

/// For an op at `loc("module.path"("file.py":LINE:0))`, which names the source that the graph was
/// made from. Of a call site, the callee comes first.
std::optional<std::string> describeInModule(const mlir::Diagnostic &error) {
  const auto name = error.getLocation()->findInstanceOf<mlir::NameLoc>();
  const auto position = name ? llvm::dyn_cast<mlir::FileLineColLoc>(name.getChildLoc()) : nullptr;
  if (!position)
    return std::nullopt;
  return concat(describe(position), ": error: in '", name.getName().str(),
                "': ", getFirstLine(error));
}

} // namespace

plan::Plan compileModel(const ModelSource &source, const CompileOptions &options,
                        std::vector<Choice> &choices) {
  mlir::DialectRegistry registry;
  registerDialects(registry);
  mlir::MLIRContext context(registry, mlir::MLIRContext::Threading::DISABLED);

  // Later errors follow from the first, but each in a module is a line of source to change.
  std::string firstError;
  llvm::StringSet<> printed;
  const mlir::ScopedDiagnosticHandler handler(&context, [&](mlir::Diagnostic &diagnostic) {
    if (diagnostic.getSeverity() == mlir::DiagnosticSeverity::Warning)
      llvm::errs() << "warning: " << describe(diagnostic, source) << "\n";
    if (diagnostic.getSeverity() != mlir::DiagnosticSeverity::Error)
      return;
    const std::optional<std::string> line = describeInModule(diagnostic);
    if (line && printed.insert(*line).second)
      llvm::errs() << *line << "\n";
    if (firstError.empty())
      firstError = line ? concat("cannot compile '", source.name, "'; see the errors above")
                        : describe(diagnostic, source);
  });

  mlir::PassManager passes(&context);
  buildPipeline(passes, options, &choices);
  mlir::OwningOpRef<mlir::ModuleOp> regions;
  keepRegions(passes, regions);
  const mlir::OwningOpRef<mlir::ModuleOp> module =
      source.isGraphFile() ? importGraph(source.name, &context)
                           : importModel(source.name, source.options, &context);
  if (!module || mlir::failed(passes.run(*module)))
    throw Error(ErrorKind::InvalidArgument, firstError);
  mlir::FailureOr<plan::Plan> plan = exportPlan(*module);
  if (mlir::failed(plan) || mlir::failed(addSerialSchedule(*regions, *plan)))
    throw Error(ErrorKind::InvalidArgument, firstError);
  plan->isStrategyForced = options.strategy != "auto";
  plan::validate(*plan);
  return std::move(*plan);
}

} // namespace tpo
