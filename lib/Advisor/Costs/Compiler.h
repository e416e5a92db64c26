// Takes graphs through the compiler's passes, to plans for the simulator.
#pragma once

#include "plan/Plan.h"
#include "tpo/Simulator/Cluster.h"

#include "mlir/IR/BuiltinOps.h"
#include "mlir/IR/OwningOpRef.h"

namespace tpo::advisor {

using Graph = mlir::OwningOpRef<mlir::ModuleOp>;

/// Each method throws `Error` with the first error that a pass, or whatever built the graph, gave.
class Compiler {
public:
  Compiler();

  /// Shards the graph, differentiates it for training, and forms its regions.
  Graph prepare(Graph graph, int64_t tp, bool isTraining);

  /// The schedule is chosen for `tokens`, and can then be timed for any number. With `onlyCall`,
  /// the regions of other calls stay serial.
  plan::Plan schedule(const Graph &prepared, const Cluster &cluster, int64_t tokens,
                      const std::optional<std::string> &forced,
                      std::optional<size_t> onlyCall = {});

  mlir::MLIRContext context;

private:
  void require(bool hasSucceeded) const;

  std::string firstError;
};

} // namespace tpo::advisor
