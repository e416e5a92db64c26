#include "Compiler.h"

#include "support/Error.h"
#include "tpo/Scheduling/Estimate.h"

namespace tpo::advisor {

Compiler::Compiler() : context(mlir::MLIRContext::Threading::DISABLED) {
  mlir::DialectRegistry registry;
  registerDialects(registry);
  context.appendDialectRegistry(registry);
  context.loadAllAvailableDialects();
  context.getDiagEngine().registerHandler([this](mlir::Diagnostic &diagnostic) {
    if (diagnostic.getSeverity() == mlir::DiagnosticSeverity::Error && firstError.empty())
      firstError = diagnostic.str();
  });
}

void Compiler::require(bool hasSucceeded) const {
  if (!hasSucceeded)
    throw Error(ErrorKind::InvalidArgument, firstError);
}

Graph Compiler::prepare(Graph graph, int64_t tp, bool isTraining) {
  CompileOptions options{.tp = static_cast<int>(tp)};
  options.isTraining = isTraining;
  require(graph && mlir::succeeded(prepareGraph(*graph, options)));
  return graph;
}

plan::Plan Compiler::schedule(const Graph &prepared, const Cluster &cluster, int64_t tokens,
                              const std::optional<std::string> &forced,
                              std::optional<size_t> onlyCall) {
  mlir::FailureOr<plan::Plan> plan =
      scheduleFor(*prepared, cluster, tokens, forced,
                  [&](size_t call) { return call == onlyCall.value_or(call); });
  require(mlir::succeeded(plan));

  // No memory is laid out, so capacities only decide whether a batch is cut into windows.
  constexpr int64_t unlimited = int64_t{1} << 40;
  plan->maxTokens = plan->maxShardRows = unlimited;
  for (plan::Function &function : plan->functions)
    function.variants.back().maxTokens = unlimited;
  return std::move(*plan);
}

} // namespace tpo::advisor
