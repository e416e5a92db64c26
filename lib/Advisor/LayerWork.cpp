#include "tpo/Advisor/LayerWork.h"

#include "Tpo/TpoOps.h"
#include "Tpo/WorkInterface.h"
#include "plan/Error.h"
#include "tpo/Import/HfConfig.h"
#include "tpo/Transforms/Passes.h"

#include "mlir/Pass/PassManager.h"

using namespace mlir;

namespace tpo::advisor {
namespace {

OwningOpRef<ModuleOp> shardLayer(ModelSpec spec, const LayerSpec &layer, const LayerSplit &split,
                                 MLIRContext &context) {
  std::string message;
  const ScopedDiagnosticHandler handler(
      &context, [&](Diagnostic &diagnostic) { message = diagnostic.str(); });
  spec.layers = {layer};
  OwningOpRef<ModuleOp> module =
      buildModel(spec, {.layers = 1, .allowsUnsupported = true}, &context);
  PassManager passes(&context);
  passes.addPass(createShardPass(
      {.tp = static_cast<int>(split.tp), .sequenceParallel = split.isSequenceParallel}));
  if (split.isSequenceParallel)
    passes.addPass(createDecomposeAllReducePass());
  if (!module || failed(passes.run(*module)))
    throw Error(ErrorKind::InvalidArgument, message);
  return module;
}

/// Whether one GEMM can compute both, with its weights stacked.
bool areSiblings(Operation *lhs, Operation *rhs) {
  return isa_and_present<LinearOp>(lhs) && isa<LinearOp>(rhs) &&
         lhs->getOperand(0) == rhs->getOperand(0);
}

} // namespace

std::vector<OpWork> describeLayer(const ModelSpec &spec, const LayerSpec &layer,
                                  const LayerSplit &split, MLIRContext &context) {
  OwningOpRef<ModuleOp> module = shardLayer(spec, layer, split, context);
  attachWorkInterface(context);

  std::vector<OpWork> works;
  Operation *previous = nullptr;
  bool isInAttention = true;
  module->walk([&](WorkOpInterface op) {
    for (OpWork work : op.getWork({.tp = split.tp, .expertTp = split.expertTp})) {
      work.isInAttention = isInAttention;
      if (areSiblings(previous, op))
        works.back().outputWidth += work.outputWidth;
      else
        works.push_back(work);
      previous = op;
    }
    isInAttention = isInAttention && !isa<AddOp>(op);
  });
  return works;
}

} // namespace tpo::advisor
