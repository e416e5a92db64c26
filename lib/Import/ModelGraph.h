#pragma once

#include "tpo/Import/HfConfig.h"

#include "mlir/IR/BuiltinOps.h"

namespace tpo {

/// The stretch of a model that a graph covers.
struct GraphExtent {
  int64_t beginLayer = 0;
  int64_t endLayer = 0;
  bool hasEmbedding = false;
  bool hasHead = false;
  bool hasLoss = false;
  /// As in `ImportOptions`.
  int64_t loraRank = 0;
  /// Some layer has experts, and they get the ops that run.
  bool runsExperts = false;
  RoutingUse routing = RoutingUse::Internal;
  std::optional<double> balanceCoefficient;
};

/// Adds `@main`, from `token_ids` or `hidden_states` to `logits` or `output`. With a loss it also
/// takes `labels` and gives `loss`.
void buildModelGraph(mlir::ModuleOp module, const ModelSpec &spec, const GraphExtent &extent,
                     mlir::Type elementType);

} // namespace tpo
