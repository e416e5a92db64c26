// The pipeline in two parts, for a caller that times one graph on many clusters and batch sizes.
#pragma once

#include "tpo/Scheduling/Pipeline.h"
#include "tpo/Simulator/Cluster.h"

#include "mlir/IR/BuiltinOps.h"

namespace tpo {

/// Shards an imported graph, differentiates it if asked to, and forms its regions. Reads neither
/// the cluster, the capacity nor the strategy of `options`.
mlir::LogicalResult prepareGraph(mlir::ModuleOp module, const CompileOptions &options);

/// A plan for the simulator alone: each function has one variant, chosen for exactly `tokens`, and
/// no buffer has an offset. `prepared` stays as it is.
///
/// With no `forced` strategy, all compete. If `isSearched` is given, a region stays serial unless
/// that holds for the index of one of its forward calls, or of a region whose cuts it shares.
mlir::FailureOr<plan::Plan> scheduleFor(mlir::ModuleOp prepared, const Cluster &cluster,
                                        int64_t tokens, const std::optional<std::string> &forced,
                                        llvm::function_ref<bool(size_t)> isSearched = {});

} // namespace tpo
