// What start-up finds of a machine's links, as words that follow a profile's name: "nvlink" or
// "pcie" within a node, "nccl" where there is no peer memory, and "N-per-node".
#pragma once

#include "tpo/Simulator/Cluster.h"

namespace tpo {

/// `name` without such words.
llvm::StringRef withoutLinks(llvm::StringRef name);

/// Applies the words that follow the profile in `name`.
void applyLinks(llvm::StringRef name, Cluster &cluster);

/// The name of `cluster` with those of the comma-separated `links` that change it. Throws `Error`.
std::string nameWithLinks(const Cluster &cluster, llvm::StringRef links);

} // namespace tpo
