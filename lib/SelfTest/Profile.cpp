#include "Profile.h"

#include "support/Error.h"

namespace tpo::selftest {

std::string profileFrom(const Report &report, Cluster cluster) {
  network::Topology topology = cluster.topology.scaled(cluster.linkScale);
  const LinkRow &largest = report.sweep.back();
  if (largest.ncclMicros) {
    topology.curves.clear();
    for (const auto &[op, micros] : {std::pair(network::Op::AllGather, &LinkRow::ncclMicros),
                                     {network::Op::ReduceScatter, &LinkRow::ncclScatterMicros}}) {
      network::Curve &curve = topology.curves.emplace_back(op, topology.pack(report.ranks));
      for (const LinkRow &row : report.sweep)
        curve.points.push_back({static_cast<double>(row.bytes), (row.*micros).value_or(0)});
    }
  }
  // Without peer copies, NCCL's rate is all that is known of the link.
  const auto timed = largest.peerMicros ? &LinkRow::peerMicros : &LinkRow::ncclMicros;
  if (const std::optional<double> micros = largest.*timed) {
    // What the smallest size takes is latency, unless noise has swamped the difference.
    const double wireMicros =
        std::max(*micros - (report.sweep.front().*timed).value_or(0), *micros / 2);
    const double rate =
        static_cast<double>(largest.bytes) * (report.ranks - 1) / report.ranks / wireMicros / 1e3;
    if (report.ranks <= topology.gpusPerNode || largest.peerMicros)
      topology.nodeLink.gigabytesPerSecond = rate;
    else // A ring leaves a node through as many NICs as it has ranks there.
      topology.nics.lineGigabytesPerSecond *= std::min(
          1.0, rate / topology.nics.gigabytesPerSecond() /
                   static_cast<double>(std::min(topology.nics.perNode, topology.gpusPerNode)));
  }
  if (report.smallCosts)
    cluster.peerCopy.perCopyMicros = report.smallCosts->copyMicros;
  std::string text = profileWithTopology(cluster, topology);
  if (report.smallCosts && text.find("\ndoubt:") == std::string::npos)
    text += "\n# The cost of a copy is known.\ndoubt: {copy_us: 0}\n";
  return concat(
      "# Links measured by tpo-selftest on ", report.ranks, " ranks (", report.device, ").\n",
      report.hasOwnGpus ? ""
                        : "# Not every rank had a GPU to itself, so they are no real link's.\n",
      text);
}

} // namespace tpo::selftest
