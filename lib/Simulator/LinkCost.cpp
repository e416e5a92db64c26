#include "LinkCost.h"

#include <algorithm>
#include <cmath>

namespace tpo {
namespace {

/// How many peers lie on other nodes, for a rank on the emptiest node.
int64_t remotePeers(const Cluster &cluster, int ranks) {
  return (ranks - 1) / cluster.gpusPerNode * cluster.gpusPerNode;
}

/// Time on the link for a copy of `bytes` to each of `peers` ranks.
double wireMicros(const Cluster &cluster, int ranks, int64_t peers, double bytes) {
  const int64_t remote = std::min(peers, remotePeers(cluster, ranks));
  return std::max(microsToMove(bytes * (peers - remote), cluster.peerCopy.gigabytesPerSecond),
                  microsToMove(bytes * remote, cluster.network.gigabytesPerSecond)) /
         cluster.linkScale;
}

double latencyMicros(const Cluster &cluster, int ranks) {
  return ranks > cluster.gpusPerNode ? cluster.network.latencyMicros
                                     : cluster.peerCopy.latencyMicros;
}

/// Straight lines in log-log space; latency-bound before the first point, and bandwidth-bound
/// after the last.
double interpolate(const std::vector<CurvePoint> &points, double bytes) {
  const auto above = std::ranges::lower_bound(points, bytes, {}, &CurvePoint::bytes);
  if (above == points.begin())
    return above->micros;
  const CurvePoint &below = *std::prev(above);
  if (above == points.end())
    return below.micros * bytes / below.bytes;
  const double slope =
      std::log(above->micros / below.micros) / std::log(above->bytes / below.bytes);
  return below.micros * std::pow(bytes / below.bytes, slope);
}

/// The share of a collective's buffer that crosses each rank's link.
double busShare(int64_t ranks) { return static_cast<double>(ranks - 1) / ranks; }

double rowBytes(const plan::Binding &binding, int buffer) {
  return static_cast<double>(binding.pitchOf(buffer) * plan::byteSize(binding.plan.dtype));
}

} // namespace

double collectiveMicros(const Cluster &cluster, plan::CollectiveKind kind, int ranks,
                        double bytes) {
  if (ranks == 1 || bytes == 0)
    return 0;
  const auto &curves =
      kind == plan::CollectiveKind::AllGather ? cluster.allGather : cluster.reduceScatter;
  if (curves.empty() || ranks > cluster.gpusPerNode) {
    const double barrierMicros = cluster.sync.signalTo(ranks - 1) + cluster.sync.waitFor(ranks - 1);
    return (2 * barrierMicros) + latencyMicros(cluster, ranks) +
           ((ranks - 1) * cluster.peerCopy.perCopyMicros) +
           wireMicros(cluster, ranks, ranks - 1, bytes / ranks);
  }
  // A group with no curve of its own borrows the next larger group's bus bandwidth.
  const CollectiveCurve &curve = *std::ranges::lower_bound(curves.begin(), curves.end() - 1, ranks,
                                                           {}, &CollectiveCurve::ranks);
  return interpolate(curve.points, bytes * busShare(ranks) / busShare(curve.ranks)) /
         cluster.linkScale;
}

StepCost sendCost(const Cluster &cluster, const plan::Binding &binding, const plan::Send &send,
                  plan::Rows rows) {
  int64_t copies = 0;
  int64_t mostRows = 0;
  for (const int distance : send.peers) {
    const int shard = rows.shard == plan::Rows::receiverShard ? distance : rows.shard;
    const int64_t count = binding.rowCount({rows.block, shard});
    copies += count > 0 ? 1 : 0;
    mostRows = std::max(mostRows, count);
  }
  if (copies == 0)
    return {};
  // All ranks take this step together, so the receiver of the largest copy gets one like it from
  // every sender, and its link sets the pace.
  const int ranks = binding.plan.tp;
  const double linkMicros =
      (copies * cluster.peerCopy.perCopyMicros) +
      wireMicros(cluster, ranks, std::ssize(send.peers), mostRows * rowBytes(binding, send.source));
  return {latencyMicros(cluster, ranks) + linkMicros, linkMicros,
          cluster.host.sendMicros + (copies * cluster.host.perCopyMicros)};
}

StepCost collectiveCost(const Cluster &cluster, const plan::Binding &binding,
                        const plan::Collective &collective, plan::Rows rows) {
  // The rank with the most rows sends, or receives, as much as if all had that many.
  int64_t mostRows = 0;
  binding.forEachPiece({rows.block, plan::Rows::allShards}, [&](const plan::Piece &piece) {
    mostRows = std::max(mostRows, piece.tokens.count);
  });
  const int ranks = binding.plan.tp;
  const double micros = collectiveMicros(cluster, collective.kind, ranks,
                                         ranks * mostRows * rowBytes(binding, collective.source));
  return {micros, micros, micros > 0 ? cluster.host.collectiveMicros : 0};
}

} // namespace tpo
