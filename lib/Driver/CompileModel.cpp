#include "tpo/Driver/CompileModel.h"

#include "plan/validate/Validate.h"
#include "support/Error.h"
#include "tpo/Export/ExportPlan.h"
#include "tpo/Import/GraphFile.h"

namespace tpo {
namespace {

/// One line, which starts with a position where the user wrote the IR.
std::string describe(const mlir::Diagnostic &diagnostic, const ModelSource &source) {
  const auto position = diagnostic.getLocation()->findInstanceOf<mlir::FileLineColLoc>();
  std::string message = llvm::StringRef(diagnostic.str()).split('\n').first.str();
  if (!position || !source.isGraphFile())
    return message;
  return concat(position.getFilename().str(), ":", position.getLine(), ":", position.getColumn(),
                ": ", message);
}

} // namespace

plan::Plan compileModel(const ModelSource &source, const CompileOptions &options,
                        std::vector<Choice> &choices) {
  mlir::DialectRegistry registry;
  registerDialects(registry);
  mlir::MLIRContext context(registry, mlir::MLIRContext::Threading::DISABLED);

  // Later errors follow from the first.
  std::string firstError;
  const mlir::ScopedDiagnosticHandler handler(&context, [&](mlir::Diagnostic &diagnostic) {
    if (diagnostic.getSeverity() == mlir::DiagnosticSeverity::Error && firstError.empty())
      firstError = describe(diagnostic, source);
    if (diagnostic.getSeverity() == mlir::DiagnosticSeverity::Warning)
      llvm::errs() << "warning: " << describe(diagnostic, source) << "\n";
  });

  mlir::PassManager passes(&context);
  buildPipeline(passes, options, &choices);
  const mlir::OwningOpRef<mlir::ModuleOp> module =
      source.isGraphFile() ? importGraph(source.name, &context)
                           : importModel(source.name, source.options, &context);
  if (!module || mlir::failed(passes.run(*module)))
    throw Error(ErrorKind::InvalidArgument, firstError);
  mlir::FailureOr<plan::Plan> plan = exportPlan(*module);
  if (mlir::failed(plan))
    throw Error(ErrorKind::InvalidArgument, firstError);
  plan::validate(*plan);
  return std::move(*plan);
}

} // namespace tpo
