#include "support/Files.h"
#include "tpo/Simulator/Cluster.h"
#include "tpo/Simulator/FoundLinks.h"
#include "tpo/Simulator/YamlTree.h"

#include "llvm/ADT/STLExtras.h"

namespace tpo {
namespace {

constexpr size_t pointsPerLine = 4;

void printFlow(std::ostream &out, const YamlNode &node) {
  const bool isMapping = node.kind == YamlNode::Kind::Mapping;
  if (!isMapping && node.kind != YamlNode::Kind::Sequence) {
    out << node.text;
    return;
  }
  out << (isMapping ? '{' : '[');
  for (const auto &[index, child] : llvm::enumerate(node.children)) {
    out << (index == 0 ? "" : ", ") << (isMapping ? child.key + ": " : "");
    printFlow(out, child);
  }
  out << (isMapping ? '}' : ']');
}

/// Only a built-in profile can be a base, so a file's other keys are copied.
void printAllButLinks(std::ostream &out, const std::string &base) {
  if (llvm::is_contained(builtinClusterNames(), base)) {
    out << "version: 1\nbase: " << base << "\n";
    return;
  }
  const YamlNode root = parseYaml(readTextFile(base, maxProfileBytes, "cluster profile"));
  for (const YamlNode &entry : root.children) {
    if (llvm::is_contained<llvm::StringRef>({"gpus_per_node", "gpus_per_host", "peer_copy",
                                             "node_link", "network", "collectives", "link_scale"},
                                            entry.key))
      continue;
    out << entry.key << ": ";
    printFlow(out, entry);
    out << "\n";
  }
}

void printCurve(std::ostream &out, const network::Curve &curve) {
  out << "    ";
  if (curve.group.nodes > 1)
    out << curve.group.nodes << "x";
  out << curve.group.ranks / curve.group.nodes << ": [";
  for (const auto &[index, point] : llvm::enumerate(curve.points))
    out << (index == 0 ? "" : (index % pointsPerLine == 0 ? ",\n        " : ", ")) << "["
        << static_cast<int64_t>(point.bytes) << ", " << point.micros << "]";
  out << "]\n";
}

void printCurves(std::ostream &out, const std::vector<network::Curve> &curves) {
  out << "\n# Ranks, or nodes x ranks a node: [[bytes, us], ...].\ncollectives:"
      << (curves.empty() ? " {}\n" : "\n");
  for (const network::Op op : network::collectiveOps) {
    if (llvm::count_if(curves, [&](const network::Curve &curve) { return curve.op == op; }) == 0)
      continue;
    std::string key = toString(op);
    std::ranges::replace(key, '-', '_');
    out << "  " << key << ":\n";
    for (const network::Curve &curve : curves)
      if (curve.op == op)
        printCurve(out, curve);
  }
}

} // namespace

std::string profileWithTopology(const Cluster &base, const network::Topology &topology) {
  const auto &[gpusPerNode, link, nics, curves, gpusPerHost] = topology;
  std::ostringstream out;
  printAllButLinks(out, withoutLinks(base.name).str());
  if (gpusPerHost > 0)
    out << "gpus_per_host: " << gpusPerHost << "\n";
  out << "gpus_per_node: " << gpusPerNode << "\n"
      << "\npeer_copy:\n  gb_per_s: " << link.gigabytesPerSecond
      << "\n  latency_us: " << link.latencyMicros
      << "\n  per_copy_us: " << base.peerCopy.perCopyMicros << "\n"
      << (base.peerCopy.isAvailable ? "" : "  available: false\n")
      << "\nnode_link:\n  kind: " << toString(link.kind) << "\n  hop_us: " << link.hopMicros
      << "\n  in_switch_efficiency: " << link.inSwitchEfficiency
      << "\n  in_switch_us: " << link.inSwitchMicros << "\n"
      << "\nnetwork:\n  kind: " << toString(nics.kind)
      << "\n  line_rate: " << nics.lineGigabytesPerSecond * 8 << "Gbit/s"
      << "\n  nics_per_node: " << nics.perNode << "\n  mtu: " << nics.mtuBytes
      << "\n  overlay_bytes: " << nics.overlayBytes << "\n  efficiency: " << nics.efficiency
      << "\n  pair_gb_per_s: " << nics.pairGigabytesPerSecond
      << "\n  latency_us: " << nics.latencyMicros << "\n";
  printCurves(out, curves);
  return out.str();
}

} // namespace tpo
