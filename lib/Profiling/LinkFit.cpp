#include "tpo/Profiling/LinkFit.h"

#include "support/Error.h"
#include "tpo/Network/Calibration.h"
#include "tpo/Network/Units.h"
#include "tpo/Simulator/ChooseCluster.h"

#include <algorithm>

namespace tpo::profile {

using network::Nics;

LinkFit::LinkFit(network::Measurements logs, LinkFitOptions given)
    : measurements(std::move(logs)), options(std::move(given)) {
  if (!measurements.otherGpu.empty() && options.base.empty())
    throw Error(ErrorKind::InvalidArgument, "the ranks mix ", measurements.gpu, " and ",
                measurements.otherGpu,
                ", which are different machines, and a profile has one kind of GPU; test each kind "
                "apart, or choose the base with --cluster");
  cluster = requireClusterFor(options.base, measurements.gpu);
  const network::LinkChanges &changes = options.changes;
  base = changes.applyTo(cluster.topology.scaled(cluster.linkScale));
  for (network::MeasuredTest &test : measurements.tests)
    test.group = base.joinHosts(test.group);

  network::Topology start = base;
  if (takesTcpFromLog()) {
    start = cluster.topology;
    start.nics = Nics::usual(Nics::Kind::Tcp, start.nics.lineGigabytesPerSecond);
    start = changes.applyTo(start.scaled(cluster.linkScale));
    if (const auto needed = neededLineRate(start, measurements);
        needed && !changes.lineGigabytesPerSecond)
      start.nics.lineGigabytesPerSecond = network::ethernetLineRate(*needed);
  }
  fitted = calibrate(start, measurements);
  const Nics &nics = fitted.nics;
  if (const double stated = start.nics.lineGigabytesPerSecond;
      changes.lineGigabytesPerSecond && nics.lineGigabytesPerSecond != stated)
    throw Error(ErrorKind::InvalidArgument, "--link is ", formatLineRate(stated), ", but with ",
                nics.perNode, nics.perNode == 1 ? " NIC" : " NICs",
                " a node the tests show a line rate of ",
                formatLineRate(nics.lineGigabytesPerSecond * nics.efficiency),
                "; correct --link or --nics, or leave --link out");
  fitted.gpusPerNode = options.gpusPerNode.value_or(fitted.gpusPerNode);
}

bool LinkFit::spansNodes() const {
  return std::ranges::any_of(measurements.tests,
                             [](const auto &test) { return test.group.nodes > 1; });
}

bool LinkFit::takesTcpFromLog() const {
  return spansNodes() && measurements.evidence.usesSockets && !measurements.evidence.usesRdma &&
         base.nics.kind != Nics::Kind::Tcp && !options.changes.kind;
}

std::string LinkFit::toYaml() const {
  std::string yaml = "# Written by tpo calibrate. The links are fitted to nccl-tests logs.\n" +
                     profileWithTopology(cluster, fitted);
  if (llvm::Expected<Cluster> reread = parseCluster(yaml, "from these logs"); !reread)
    throw Error(ErrorKind::InvalidArgument, "no real links give these times (",
                llvm::toString(reread.takeError()), ")");
  return yaml;
}

std::string formatLineRate(double gigabytesPerSecond) {
  return network::formatFigure(gigabytesPerSecond * 8) + " Gbit/s";
}

} // namespace tpo::profile
