#include "tpo/Network/Model.h"

#include "tpo/Network/Experts.h"

#include <algorithm>
#include <cmath>

namespace tpo::network {
namespace {

double othersShare(double count) { return (count - 1) / count; }

/// Prices the algorithms for one transfer. Links within and between nodes work at the same time, so
/// the slower class sets the pace.
class Pricer {
public:
  Pricer(const Topology &topology, const Transfer &transfer)
      : link(topology.nodeLink), nics(topology.nics), transfer(transfer), group(transfer.group),
        bytes(transfer.bytes), local(group.ranksPerNode()) {}

  /// Every hop carries the same bytes, and one hop in each node leaves it. NCCL lays a ring through
  /// each NIC. The ranks move in step, so every step waits for a hop between nodes.
  [[nodiscard]] Estimate ring() const {
    const double hopBytes = bytes * busFactor(transfer.op, group);
    const double leaving = spansNodes() ? hopBytes / local : 0;
    const double steps = (group.ranks - 1) * (transfer.op == Op::AllReduce ? 2 : 1);
    return price(Algorithm::Ring, {hopBytes - leaving, leaving},
                 steps * (spansNodes() ? nics.latencyMicros : link.hopMicros));
  }

  /// A rank inside the chain sends the buffer up and down.
  [[nodiscard]] Estimate tree() const {
    return price(Algorithm::Tree, {2 * bytes * othersShare(local), treeBytesPerRank()},
                 linkMicros(bytes * std::min(2.0, local - 1)), treeWireMicros(),
                 (2 * (local - 1) * link.hopMicros) + treeLatencyMicros());
  }

  /// The switch reads each rank's whole buffer, and then each rank multicasts the part it summed.
  [[nodiscard]] Estimate inSwitch() const {
    const double sent = bytes * (1 + (1 / local));
    return price(spansNodes() ? Algorithm::Hierarchical : Algorithm::InSwitch,
                 {sent, treeBytesPerRank()}, linkMicros(sent) / link.inSwitchEfficiency,
                 treeWireMicros(), link.inSwitchMicros + treeLatencyMicros());
  }

  [[nodiscard]] Estimate allToAll() const {
    const double piece = bytes / group.ranks;
    return price(Algorithm::Direct, {piece * (local - 1), piece * (group.ranks - local)},
                 oneStepMicros());
  }

  /// Each rank sends to the next, so the last one in each node sends everything that leaves it.
  [[nodiscard]] Estimate sendRecv() const {
    const double leaving = spansNodes() ? bytes / local : 0;
    double rate = networkRate(1);
    if (nics.pairGigabytesPerSecond > 0)
      rate = std::min(rate, nics.pairGigabytesPerSecond);
    return price(Algorithm::Direct, {bytes - leaving, leaving}, local > 1 ? linkMicros(bytes) : 0,
                 spansNodes() ? microsToMove(bytes, rate) : 0, oneStepMicros());
  }

  [[nodiscard]] Estimate forwarded() const {
    return price(Algorithm::Forwarded, expertTraffic(transfer), oneStepMicros());
  }

private:
  [[nodiscard]] bool spansNodes() const { return group.nodes > 1; }
  [[nodiscard]] double oneStepMicros() const {
    return spansNodes() ? nics.latencyMicros : link.hopMicros;
  }
  [[nodiscard]] double linkMicros(double sent) const {
    return microsToMove(sent, link.gigabytesPerSecond);
  }
  /// Out of one node. A rank drives at most one NIC.
  [[nodiscard]] double networkRate(double senders) const {
    return nics.gigabytesPerSecond() *
           std::min(senders, static_cast<double>(nics.perNode) / group.groupsPerNode);
  }

  [[nodiscard]] double treeBytesPerRank() const {
    return 2 * bytes * othersShare(group.nodes) / local;
  }
  /// Each tree carries half the buffer. The busiest node is a leaf of one, and in the other has up
  /// to three neighbours.
  [[nodiscard]] double treeWireMicros() const {
    const double halves = spansNodes() ? std::min<int64_t>(group.nodes, 4) : 0;
    return microsToMove(halves * bytes / 2, networkRate(local));
  }
  [[nodiscard]] double treeLatencyMicros() const {
    return 2 * std::ceil(std::log2(group.nodes)) * nics.latencyMicros;
  }

  /// For traffic that is spread evenly over the ranks.
  [[nodiscard]] Estimate price(Algorithm algorithm, Traffic traffic, double stepsMicros) const {
    return price(algorithm, traffic, linkMicros(traffic.intraNodeBytes),
                 microsToMove(traffic.interNodeBytes * local, networkRate(local)), stepsMicros);
  }
  [[nodiscard]] Estimate price(Algorithm algorithm, Traffic traffic, double intraNodeMicros,
                               double interNodeMicros, double stepsMicros) const {
    const double wireMicros = std::max(intraNodeMicros, interNodeMicros);
    return {algorithm, traffic,
            interNodeMicros > intraNodeMicros ? LinkClass::InterNode : LinkClass::IntraNode,
            wireMicros, link.latencyMicros + stepsMicros + wireMicros};
  }

  const NodeLink &link;
  const Nics &nics;
  const Transfer &transfer;
  const Group &group;
  double bytes;
  /// Ranks in each node.
  double local;
};

/// The smallest group within a node that has at least `ranks`, or else the largest.
const Curve *nearestInNode(const Topology &topology, Op op, int64_t ranks) {
  const auto distance = [&](const Curve &curve) {
    return std::pair(curve.group.ranks < ranks, std::abs(curve.group.ranks - ranks));
  };
  const Curve *nearest = nullptr;
  for (const Curve &curve : topology.curves)
    if (curve.op == op && curve.group.nodes == 1 &&
        (!nearest || distance(curve) < distance(*nearest)))
      nearest = &curve;
  return nearest;
}

} // namespace

std::vector<Estimate> candidates(const Topology &topology, const Transfer &transfer) {
  const Pricer pricer(topology, transfer);
  if (isForExperts(transfer.op))
    return {pricer.forwarded()};
  if (transfer.op == Op::AllToAll)
    return {pricer.allToAll()};
  if (transfer.op == Op::SendRecv)
    return {pricer.sendRecv()};

  std::vector<Estimate> all{pricer.ring()};
  if (transfer.op == Op::AllReduce) {
    if (transfer.group.nodes > 1)
      all.push_back(pricer.tree());
    if (topology.nodeLink.inSwitchEfficiency > 0 && transfer.group.ranksPerNode() > 2)
      all.push_back(pricer.inSwitch());
  }
  std::ranges::sort(all, {},
                    [](const Estimate &each) { return std::pair(each.micros, each.algorithm); });
  return all;
}

std::optional<double> curveMicros(const Topology &topology, const Transfer &transfer) {
  const auto &[op, group, bytes, routing] = transfer;
  if (group.nodes > 1) {
    for (const Curve &curve : topology.curves)
      if (curve.op == op && curve.group == group)
        return curve.microsAt(bytes);
    return std::nullopt;
  }
  // Within a node, a group with no curve of its own borrows another's bus bandwidth.
  if (const Curve *curve = nearestInNode(topology, op, group.ranks))
    return curve->microsAt(bytes * busFactor(op, group) / busFactor(op, curve->group));
  return std::nullopt;
}

Estimate estimate(const Topology &topology, const Transfer &transfer) {
  if (transfer.group.ranks == 1 || transfer.bytes == 0)
    return {};
  Estimate fastest = candidates(topology, transfer).front();
  if (const std::optional<double> micros = curveMicros(topology, transfer)) {
    fastest.micros = *micros;
    fastest.isFromCurve = true;
  }
  return fastest;
}

double busFactor(Op op, const Group &group) {
  if (isForExperts(op))
    return othersShare(group.nodes > 1 ? group.nodes : group.ranks);
  if (op == Op::SendRecv)
    return 1;
  return othersShare(group.ranks) * (op == Op::AllReduce ? 2 : 1);
}

double algorithmBytes(const Transfer &transfer) {
  if (!isForExperts(transfer.op))
    return transfer.bytes;
  const Traffic counted = deepEpTraffic(transfer);
  return transfer.group.nodes > 1 ? counted.interNodeBytes : counted.intraNodeBytes;
}

const char *toString(Algorithm algorithm) {
  constexpr const char *names[] = {"ring",         "tree",   "in-switch",
                                   "hierarchical", "direct", "forwarded"};
  return names[static_cast<int>(algorithm)];
}

} // namespace tpo::network
