#include "tpo/Simulator/FoundLinks.h"

#include "plan/Plan.h"
#include "support/Error.h"

#include "llvm/ADT/StringExtras.h"

namespace tpo {
namespace {

std::optional<int64_t> gpusPerNodeIn(llvm::StringRef word) {
  int64_t gpus = 0;
  if (!word.consume_back("-per-node") || word.getAsInteger(10, gpus) || gpus < 1 ||
      gpus > plan::maxRanks)
    return std::nullopt;
  return gpus;
}

bool isLinkWord(llvm::StringRef word) {
  return word == "nvlink" || word == "pcie" || word == "nccl" || word == "staged" ||
         gpusPerNodeIn(word);
}

/// Returns false if the cluster is like that already.
bool applyLinkWord(llvm::StringRef word, Cluster &cluster) {
  network::Topology &topology = cluster.topology;
  if (word == "nccl")
    return std::exchange(cluster.peerCopy.isAvailable, false);
  if (word == "staged")
    return std::exchange(cluster.attention.isPacked, false);
  // A rack's NVLink spans its hosts.
  if (const std::optional<int64_t> gpus = gpusPerNodeIn(word))
    return topology.hostsPerNode() == 1 && std::exchange(topology.gpusPerNode, *gpus) != *gpus;
  const bool isNvLink = word == "nvlink";
  if (isNvLink == (topology.nodeLink.kind == network::NodeLink::Kind::NvLink))
    return false;

  // Cards that a bridge joins have about the NVLink of an A100.
  const char *card = cluster.fused.isAvailable ? "h100-pcie" : "a100-pcie";
  const Cluster donor = llvm::cantFail(loadCluster(isNvLink ? "a100-sxm" : card));
  cluster.peerCopy.gigabytesPerSecond = donor.peerCopy.gigabytesPerSecond;
  cluster.peerCopy.latencyMicros = donor.peerCopy.latencyMicros;
  cluster.direct = donor.direct;
  topology.nodeLink = donor.topology.nodeLink;
  topology.curves = donor.topology.curves;
  return true;
}

} // namespace

llvm::StringRef withoutLinks(llvm::StringRef name) {
  while (isLinkWord(name.rsplit('+').second))
    name = name.rsplit('+').first;
  return name;
}

void applyLinks(llvm::StringRef name, Cluster &cluster) {
  for (const llvm::StringRef word : llvm::split(name.drop_front(withoutLinks(name).size()), '+'))
    if (!word.empty()) {
      applyLinkWord(word, cluster);
      cluster.name += "+" + word.str();
    }
}

std::string nameWithLinks(const Cluster &cluster, llvm::StringRef links) {
  Cluster changed = cluster;
  for (const llvm::StringRef word : llvm::split(links, ',')) {
    if (!word.empty() && !isLinkWord(word))
      throw Error(ErrorKind::InvalidArgument, "--links cannot hold '", word.str(),
                  "'; use nvlink, pcie, nccl, staged or N-per-node, with commas between");
    if (!word.empty() && applyLinkWord(word, changed))
      changed.name += "+" + word.str();
  }
  return changed.name;
}

} // namespace tpo
