#include "LogTable.h"

#include "support/Error.h"
#include "tpo/Network/Model.h"

#include <algorithm>
#include <cmath>

namespace tpo::network {
namespace {

/// Both bandwidths are printed to two decimals.
bool fitsRatio(const Row &row, Op op, const Group &group, double tolerance) {
  if (row.printsBusRateTwice(group.ranks)) {
    if (op == Op::AllGather || op == Op::ReduceScatter)
      return true;
    if (!row.countsShareOfSize(1))
      return false;
  }
  const double factor = busFactor(op, group);
  return std::abs(row.busRate() - (factor * row.algorithmRate())) <=
         (0.0051 * (1 + factor)) + (tolerance * row.busRate());
}

bool fitsColumns(const Row &row, Op op) {
  // All-to-all and send/receive cannot run in place, so nccl-tests does not check them there.
  if (row.skipsOnlyTheInPlaceCheck() && op != Op::AllToAll && op != Op::SendRecv)
    return false;
  const bool reduces = row.reduction == Row::Reduction::Some;
  // Send/receive prints "sum", though it adds nothing.
  return op == Op::SendRecv || reduces == (op == Op::AllReduce || op == Op::ReduceScatter);
}

[[noreturn]] void refuseRatio(const Row &row, std::string_view subject, const Group &group) {
  refuse("a bus bandwidth of ", row.busRate(), " GB/s at an algorithm bandwidth of ",
         row.algorithmRate(), " GB/s does not fit ", subject, " on ", group.ranks,
         " ranks; give the whole log, with every 'Rank' line");
}

/// The last nodes' 'Rank' lines leave no gap when they are lost. But the ratio is exact to the
/// digits printed, and so tells 72 ranks from 80.
void requireEveryNode(const Row &row, Op op, const Group &group) {
  if (fitsRatio(row, op, group, 0))
    return;
  for (int64_t nodes = group.nodes + 1; nodes <= 2 * group.nodes; ++nodes)
    if (const Group whole{group.ranks / group.nodes * nodes, nodes}; fitsRatio(row, op, whole, 0))
      refuse("the bandwidths are those of ", toString(op), " on ", whole.ranks, " ranks, not ",
             group.ranks, "; give the whole log, with every 'Rank' line");
}

} // namespace

void LogTable::forgetRanks() {
  hostOfRank.clear();
  isSplit = false;
  gpu.clear();
  otherGpu.clear();
}

Group LogTable::group(const std::optional<Group> &hint) const {
  if (hostOfRank.empty()) {
    if (!hint)
      refuse("the table has no 'Rank' lines before it; give the whole log, or --ranks and --nodes");
    return *hint;
  }
  if (const int64_t last = hostOfRank.rbegin()->first; !isSplit && last >= std::ssize(hostOfRank)) {
    if (hint && hint->ranks > last)
      return *hint;
    refuse("the ranks go up to ", last, ", but only ", hostOfRank.size(),
           " are listed; give the whole log, with every 'Rank' line, or --ranks and --nodes");
  }
  std::map<std::string_view, int64_t> ranksOfHost;
  for (const auto &[rank, host] : hostOfRank)
    ++ranksOfHost[host];
  const Group listed{std::ssize(hostOfRank), std::ssize(ranksOfHost)};
  // Containers on one machine have names of their own, so the user may correct the nodes.
  if (hint && hint->ranks == listed.ranks)
    return *hint;
  for (const auto &[host, ranks] : ranksOfHost)
    if (ranks * listed.nodes != listed.ranks)
      refuse(listed.ranks, " ranks are not divided evenly over ", listed.nodes, " nodes, as ", host,
             " has ", ranks, "; run the same number on every node");
  return listed;
}

std::optional<Op> LogTable::op(const Group &group, std::optional<Op> hint) const {
  const Row &row = *fastest;
  if (!announced.empty()) {
    const std::optional<Op> named = parseOp(announced);
    if (!named || std::ranges::count(collectiveOps, *named) == 0)
      return std::nullopt;
    if (!fitsRatio(row, *named, group, 0.03))
      refuseRatio(row, toString(*named), group);
    requireEveryNode(row, *named, group);
    return named;
  }
  if (row.isRooted)
    return std::nullopt;

  std::vector<Op> possible;
  for (const Op op : collectiveOps)
    if (fitsRatio(row, op, group, 0.002) && fitsColumns(row, op))
      possible.push_back(op);
  if (possible.empty())
    refuseRatio(row, "any operation", group);
  if (std::ranges::none_of(possible, [&](Op op) { return fitsRatio(row, op, group, 0); }))
    requireEveryNode(row, possible.front(), group);
  if (possible.size() == 1)
    return possible.front();
  for (const std::optional<Op> guess : {hint, parseOp(mentioned)})
    if (guess && std::ranges::count(possible, *guess) > 0)
      return guess;

  std::string names;
  for (const Op op : possible)
    names += concat(names.empty() ? "" : " or ", toString(op));
  refuse("the log does not name its operation, and the table fits ", names,
         "; say which with --op");
}

} // namespace tpo::network
