#include "LinkCost.h"

#include "kernels/reduce_add_norm/SummedInboxes.h"
#include "plan/serial/SerialPlan.h"
#include "tpo/Network/Model.h"

#include "llvm/ADT/STLExtras.h"

#include <algorithm>

namespace tpo {
namespace {

/// How many peers lie on other nodes, for a rank on the emptiest node.
int64_t remotePeers(const Cluster &cluster, int ranks) {
  return (cluster.topology.pack(ranks).nodes - 1) * cluster.topology.gpusPerNode;
}

/// One GPU's part of its node's NICs.
double networkGigabytesPerSecond(const network::Topology &topology) {
  return topology.nics.gigabytesPerSecond() *
         std::min(1.0, static_cast<double>(topology.nics.perNode) / topology.gpusPerNode);
}

/// Time on the link for a copy of `bytes` to each of `peers` ranks.
double wireMicros(const Cluster &cluster, int ranks, int64_t peers, double bytes) {
  const int64_t remote = std::min(peers, remotePeers(cluster, ranks));
  return std::max(microsToMove(bytes * (peers - remote), cluster.peerCopy.gigabytesPerSecond),
                  microsToMove(bytes * remote, networkGigabytesPerSecond(cluster.topology))) /
         cluster.linkScale;
}

double latencyMicros(const Cluster &cluster, int ranks) {
  return ranks > cluster.topology.gpusPerNode ? cluster.topology.nics.latencyMicros
                                              : cluster.peerCopy.latencyMicros;
}

double rowBytes(const plan::Binding &binding, int buffer) {
  return static_cast<double>(binding.rowBytes(buffer));
}

/// The rank with the most rows sends, or receives, as much as if all had that many.
int64_t wholeRowsOf(const plan::Binding &binding, const plan::Collective &collective,
                    plan::Rows rows) {
  if (collective.kind == plan::CollectiveKind::AllReduce)
    return binding.rowCount(rows);
  int64_t mostRows = 0;
  binding.forEachPiece({rows.block, plan::Rows::allShards}, [&](const plan::Piece &piece) {
    mostRows = std::max(mostRows, piece.tokens.count);
  });
  return binding.plan.tp * mostRows;
}

/// Uneven pieces each go round the ring alone, and miss one hop. So the busiest hop carries all but
/// the smallest, as it would for this many rows in even pieces.
double ringRowsOf(const plan::Binding &binding, plan::Rows rows) {
  const int64_t all = binding.rowCount({rows.block, plan::Rows::allShards});
  int64_t least = all;
  for (int shard = 0; shard < binding.plan.tp; ++shard)
    least = std::min(least, binding.rowCount({rows.block, shard}));
  return static_cast<double>((all - least) * binding.plan.tp) / std::max(binding.plan.tp - 1, 1);
}

/// A send is no faster than its share of a measured all-gather of such pieces.
double leastNcclSendMicros(const Cluster &cluster, const plan::Binding &binding,
                           const plan::Send &send, plan::Rows rows) {
  const int ranks = binding.plan.tp;
  int64_t sentRows = 0;
  for (const int distance : send.peers)
    sentRows += binding.rowCount(
        {rows.block, rows.shard == plan::Rows::receiverShard ? distance : rows.shard});
  if (sentRows == 0)
    return 0;
  const auto peers = static_cast<double>(send.peers.size());
  const double wholeBytes = sentRows * rowBytes(binding, send.source) / peers * ranks;
  const std::optional<double> micros = network::curveMicros(
      cluster.topology, {network::Op::AllGather, cluster.topology.pack(ranks), wholeBytes});
  return micros.value_or(0) * peers / (ranks - 1) / cluster.linkScale;
}

} // namespace

double ncclMicros(const Cluster &cluster, plan::CollectiveKind kind, int ranks, double bytes) {
  network::Op op = network::Op::AllGather;
  if (kind != plan::CollectiveKind::AllGather)
    op = kind == plan::CollectiveKind::AllReduce ? network::Op::AllReduce
                                                 : network::Op::ReduceScatter;
  return network::estimate(cluster.topology, {op, cluster.topology.pack(ranks), bytes}).micros /
         cluster.linkScale;
}

double collectiveMicros(const Cluster &cluster, plan::CollectiveKind kind, int ranks,
                        double bytes) {
  if (ranks == 1 || bytes == 0)
    return 0;
  // In one shot, every rank gathers all ranks' partial sums.
  if (kind == plan::CollectiveKind::AllReduce)
    bytes *= ranks;
  const network::Transfer transfer{kind == plan::CollectiveKind::ReduceScatter
                                       ? network::Op::ReduceScatter
                                       : network::Op::AllGather,
                                   cluster.topology.pack(ranks), bytes};
  if (cluster.isOverNccl(ranks))
    return network::estimate(cluster.topology, transfer).micros / cluster.linkScale;
  if (const std::optional<double> micros = network::curveMicros(cluster.topology, transfer))
    return *micros / cluster.linkScale;
  // Where nothing was measured, a collective within a node is the runtime's own.
  const double barrierMicros = cluster.sync.signalTo(ranks - 1) + cluster.sync.waitFor(ranks - 1);
  return (2 * barrierMicros) + latencyMicros(cluster, ranks) +
         ((ranks - 1) * cluster.peerCopy.perCopyMicros) +
         wireMicros(cluster, ranks, ranks - 1, bytes / ranks);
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
  return {cluster.sync.sendMicros + latencyMicros(cluster, ranks) + linkMicros, linkMicros,
          cluster.host.sendMicros + (copies * cluster.host.perCopyMicros)};
}

StepCost collectiveCost(const Cluster &cluster, const plan::Binding &binding,
                        const plan::Collective &collective, plan::Rows rows) {
  const int ranks = binding.plan.tp;
  const int64_t wholeRows = wholeRowsOf(binding, collective, rows);
  const double micros = collectiveMicros(cluster, collective.kind, ranks,
                                         wholeRows * rowBytes(binding, collective.source));
  return {micros, micros, micros > 0 ? cluster.host.collectiveMicros : 0};
}

network::Transfer ncclTransferOf(const Cluster &cluster, const plan::Binding &binding,
                                 const plan::Collective &collective, plan::Rows rows,
                                 bool isSummed) {
  const int ranks = binding.plan.tp;
  const bool isOneShot = collective.kind == plan::CollectiveKind::AllReduce;
  const double bytes =
      wholeRowsOf(binding, collective, rows) * rowBytes(binding, collective.source);
  const network::Group group = cluster.topology.pack(ranks);
  const double ringBytes = ringRowsOf(binding, rows) * rowBytes(binding, collective.source);
  if (collective.kind == plan::CollectiveKind::AllGather)
    return {network::Op::AllGather, group, ringBytes};
  if (isSummed && isOneShot)
    return {network::Op::AllReduce, group, bytes};
  if (isSummed)
    return {network::Op::ReduceScatter, group, ringBytes};
  return {network::Op::AllToAll, group, isOneShot ? bytes * ranks : bytes};
}

void repriceForNccl(const Cluster &cluster, const plan::Binding &binding,
                    std::span<StepCost> costs) {
  const std::vector<bool> isSummed =
      kernels::findSummedInboxes(binding.plan, binding.function, binding.variant);
  const auto sms = static_cast<double>(cluster.multiprocessors);
  const int taken =
      plan::smsOfNccl(cluster.topology.nodeLink.kind == network::NodeLink::Kind::NvLink);
  const double gemmSlowdown =
      llvm::none_of(binding.variant.steps,
                    [](const plan::Step &step) { return step.lane != plan::computeLane; })
          ? 1
          : sms / std::max(sms - taken, sms / 2);
  for (auto [step, cost] : llvm::zip_equal(binding.variant.steps, costs)) {
    if (const auto whole = collectiveOf(binding.function, binding.variant, step, binding.plan.tp)) {
      const network::Transfer transfer =
          ncclTransferOf(cluster, binding, *whole, step.rows, isSummed[whole->destination]);
      const double micros =
          network::estimate(cluster.topology, transfer).micros / cluster.linkScale;
      cost = {micros, micros, micros > 0 ? cluster.host.collectiveMicros : 0};
    } else if (const auto *send = std::get_if<plan::Send>(&step.operation)) {
      const double least = leastNcclSendMicros(cluster, binding, *send, step.rows);
      cost.deviceMicros = std::max(cost.deviceMicros, least);
      cost.linkMicros = std::max(cost.linkMicros, least);
    } else if (plan::isAnyOf<plan::Signal, plan::Wait>(step.operation)) {
      cost = {};
    } else if (traitsOf(step.operation).kind == plan::KernelClass::Gemm) {
      cost.deviceMicros *= gemmSlowdown;
      cost.smMicros *= gemmSlowdown;
    }
  }
}

} // namespace tpo
