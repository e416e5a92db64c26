#include "tpo/Simulator/ChooseCluster.h"

#include "support/Error.h"

namespace tpo {

Cluster requireCluster(llvm::StringRef nameOrPath) {
  llvm::Expected<Cluster> cluster = loadCluster(nameOrPath);
  if (!cluster)
    throw Error(ErrorKind::InvalidArgument, llvm::toString(cluster.takeError()));
  return std::move(*cluster);
}

Cluster requireClusterFor(llvm::StringRef name, llvm::StringRef gpu) {
  if (name.empty())
    name = builtinProfileFor(gpu);
  return requireCluster(name.empty() ? "h100-sxm" : name);
}

} // namespace tpo
