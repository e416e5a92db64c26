#include "tpo/Advisor/LayerWork.h"

#include "ExtraWork.h"
#include "Tpo/Interfaces/WorkInterface.h"
#include "Tpo/TpoOps.h"
#include "support/Error.h"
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
  const KvSpec kv = spec.kvOf(layer);
  spec.layers = {layer};
  spec.kvHeads = kv.heads;
  spec.headDim = kv.headDim;
  spec = dropFeaturesWithoutOps(std::move(spec));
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

void nameParts(const ModelSpec &spec, const LayerSpec &layer, MutableArrayRef<LayerOp> works) {
  using Part = LayerOp::Part;
  // An expert layer's second block has the router, the routed experts and the shared ones, in turn.
  Part stretch = layer.hasExperts ? Part::Router : Part::DenseMlp;
  for (LayerOp &op : works) {
    if (op.name.ends_with("norm")) {
      op.part = op.inputWidth == spec.hiddenSize ? Part::Norm : Part::Other;
    } else if (op.isInAttention) {
      const bool readsLatent =
          spec.latent && op.kind == OpWork::Kind::Gemm && op.inputWidth != spec.hiddenSize &&
          llvm::is_contained({spec.latent->queryRank, spec.latent->kvRank}, op.inputWidth);
      if (readsLatent || (spec.latent && op.name == "rotary"))
        op.part = Part::LatentUp;
    } else if (op.name != "add") {
      op.part = stretch = op.name == "permute" ? Part::RoutedExperts : stretch;
      if (op.name == "unpermute")
        stretch = Part::SharedExperts;
    }
  }
}

} // namespace

std::vector<LayerOp> describeLayer(const ModelSpec &spec, const LayerSpec &layer,
                                   const LayerSplit &split, MLIRContext &context) {
  OwningOpRef<ModuleOp> module = shardLayer(spec, layer, split, context);
  attachWorkInterface(context);

  std::vector<LayerOp> works;
  Operation *previous = nullptr;
  bool isInAttention = true;
  module->walk([&](WorkOpInterface op) {
    for (OpWork work : op.getWork({.tp = split.tp, .expertTp = split.expertTp})) {
      work.isInAttention = isInAttention;
      if (areSiblings(previous, op))
        works.back().outputWidth += work.outputWidth;
      else
        works.push_back({work});
      previous = op;
    }
    isInAttention = isInAttention && !isa<AddOp>(op);
  });
  nameParts(spec, layer, works);
  addWorkWithoutOps(spec, layer, split.tp, works);
  return works;
}

} // namespace tpo::advisor
