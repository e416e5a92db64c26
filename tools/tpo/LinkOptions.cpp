#include "LinkOptions.h"

#include "tpo/Network/Units.h"

namespace cl = llvm::cl;

namespace tpo {

using network::Nics;

constexpr int64_t mostRanks = 1 << 20;

LinkOptions::LinkOptions(cl::SubCommand &command)
    : link("link", cl::sub(command), cl::value_desc("RATE"),
           cl::desc("One NIC's line rate, such as 2.5Gbit/s; below 100Gbit/s it implies TCP")),
      transport("transport", cl::sub(command), cl::value_desc("KIND"),
                cl::desc("infiniband, roce or tcp")),
      nics("nics", cl::sub(command), cl::value_desc("N"),
           cl::desc("NICs a host (default the profile's, or 1 for TCP)")),
      mtu("mtu", cl::sub(command), cl::value_desc("N"), cl::desc("The NICs' MTU in bytes")),
      overlayBytes("overlay-bytes", cl::sub(command), cl::value_desc("N"),
                   cl::desc("An overlay network's header: 50 for VXLAN")) {}

const TextOption *LinkOptions::firstGiven() const {
  for (const TextOption *option : {&link, &transport, &nics, &mtu, &overlayBytes})
    if (isGiven(*option))
      return option;
  return nullptr;
}

network::LinkChanges LinkOptions::read() const {
  requireValues({&link, &transport, &nics, &mtu, &overlayBytes});
  network::LinkChanges changes;
  if (isGiven(link))
    changes.lineGigabytesPerSecond = network::parseRate(link, "--link");
  if (isGiven(transport)) {
    requireOneOf(transport, {"infiniband", "roce", "tcp"});
    changes.kind = network::parseNicKind(transport);
  }
  if (isGiven(nics))
    changes.nicsPerHost = parseCount(nics, 1, 1024);
  if (isGiven(mtu))
    changes.mtuBytes = parseCount(mtu, Nics::leastMtuBytes, Nics::mostMtuBytes);
  if (isGiven(overlayBytes))
    changes.overlayBytes = parseCount(overlayBytes, 0, Nics::mostOverlayBytes);
  return changes;
}

GroupOptions::GroupOptions(cl::SubCommand &command)
    : op("op", cl::sub(command), cl::value_desc("OP"),
         cl::desc("all-reduce, all-gather, reduce-scatter, all-to-all or send-recv; for tpo "
                  "network also dispatch or combine")),
      ranks("ranks", cl::sub(command), cl::value_desc("N"), cl::desc("GPUs in the group")),
      nodes("nodes", cl::sub(command), cl::value_desc("N"),
            cl::desc("Nodes that they are on (default as few as hold them)")) {}

network::LogHints GroupOptions::read(int64_t gpusPerNode) const {
  requireValues({&op, &ranks, &nodes});
  network::LogHints given;
  if (!op.empty()) {
    given.op = network::parseOp(op);
    if (!given.op)
      refuse("--op cannot be '", op.getValue(), "'; use one of all-reduce, all-gather, ",
             "reduce-scatter, all-to-all, send-recv, dispatch, combine");
  }
  if (ranks.empty()) {
    if (!nodes.empty())
      refuse("--nodes was given without --ranks; give both");
    return given;
  }
  network::Group group = network::Topology{gpusPerNode}.pack(parseCount(ranks, 2, mostRanks));
  if (!nodes.empty())
    group.nodes = parseCount(nodes, 1, mostRanks);
  if (group.ranks % group.nodes != 0)
    refuse(group.ranks, " ranks cannot be divided evenly over ", group.nodes,
           " nodes; make --ranks, which counts the GPUs of all nodes, a multiple of --nodes");
  given.group = group;
  return given;
}

} // namespace tpo
