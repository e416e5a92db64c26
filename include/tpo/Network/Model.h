// The one model of communication: which bytes cross which link, and how long they take.
#pragma once

#include "tpo/Network/Topology.h"
#include "tpo/Network/Units.h"

namespace tpo::network {

/// How a mixture of experts spreads one rank's tokens. Every choice of experts is equally likely.
struct Routing {
  int64_t experts = 0;
  int64_t topK = 0;
  /// A token picks this many nodes, and then its experts among theirs; 0 for no limit.
  int64_t nodeLimit = 0;
};

/// One operation, on every rank of a group.
struct Transfer {
  Op op = Op::AllReduce;
  Group group;
  /// The size as nccl-tests counts it. For dispatch and combine, one copy of one rank's tokens.
  double bytes = 0;
  Routing routing;
};

enum class Algorithm {
  Ring,
  /// A chain through each node, and two binary trees between nodes.
  Tree,
  /// The NVSwitch sums and multicasts: NCCL's NVLS.
  InSwitch,
  /// In-switch within each node, and two binary trees between nodes: NCCL's NVLSTree.
  Hierarchical,
  /// Every piece goes straight to its receiver.
  Direct,
  /// A token crosses the network once for each node, and the node's own links take it on.
  Forwarded,
};

enum class LinkClass { IntraNode, InterNode };

/// Payload that one rank sends, averaged over the ranks. Each byte counts on one class of link.
struct Traffic {
  double intraNodeBytes = 0;
  double interNodeBytes = 0;
};

struct Estimate {
  Algorithm algorithm = Algorithm::Ring;
  Traffic traffic;
  LinkClass bottleneck = LinkClass::IntraNode;
  /// For which the bottleneck is busy.
  double wireMicros = 0;
  /// The whole operation: `wireMicros` and the latency of its steps, or a measured curve's time.
  double micros = 0;
  bool isFromCurve = false;
};

/// Each algorithm that NCCL could use, fastest first, from the links alone. Needs two ranks or
/// more.
std::vector<Estimate> candidates(const Topology &topology, const Transfer &transfer);

/// The time by the measured curves, if one applies.
std::optional<double> curveMicros(const Topology &topology, const Transfer &transfer);

/// The fastest algorithm, with the time of a measured curve where one applies. One rank is free.
Estimate estimate(const Topology &topology, const Transfer &transfer);

/// Bus bandwidth over algorithm bandwidth, as nccl-tests defines it.
double busFactor(Op op, const Group &group);

/// The bytes that algorithm bandwidth counts: the size, or for dispatch and combine, what DeepEP
/// counts on the outermost link.
double algorithmBytes(const Transfer &transfer);

const char *toString(Algorithm algorithm);

} // namespace tpo::network
