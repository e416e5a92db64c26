#pragma once

#include "tpo/Simulator/Cluster.h"

#include "mlir/IR/Diagnostics.h"

namespace tpo {

inline mlir::FailureOr<Cluster> loadClusterOrReport(llvm::StringRef nameOrPath,
                                                    mlir::Location loc) {
  llvm::Expected<Cluster> cluster = loadCluster(nameOrPath);
  if (!cluster)
    return mlir::emitError(loc, llvm::toString(cluster.takeError()));
  return std::move(*cluster);
}

} // namespace tpo
