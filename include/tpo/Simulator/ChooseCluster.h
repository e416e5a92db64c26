// Loads the profile that a user asks for. Both throw `Error`.
#pragma once

#include "tpo/Simulator/Cluster.h"

namespace tpo {

Cluster requireCluster(llvm::StringRef nameOrPath);

/// The profile called `name`, or without one, the built-in profile for the GPU that a log names.
Cluster requireClusterFor(llvm::StringRef name, llvm::StringRef gpu);

} // namespace tpo
