#include "tpo/Network/Experts.h"

#include "support/Error.h"

#include <algorithm>

namespace tpo::network {
namespace {

int64_t nodesToChooseFrom(const Routing &routing, const Group &group) {
  return routing.nodeLimit == 0 ? group.nodes : std::min(routing.nodeLimit, group.nodes);
}

/// How many of `parts` equal holders of experts, each within one node, a token reaches on average.
double partsReached(const Transfer &transfer, int64_t parts) {
  const auto &[op, group, bytes, routing] = transfer;
  const double held = static_cast<double>(routing.experts) / parts;
  const double open =
      static_cast<double>(routing.experts) * nodesToChooseFrom(routing, group) / group.nodes;
  double missed = 1;
  for (int64_t draw = 0; draw < routing.topK; ++draw)
    missed *= std::max(0.0, open - held - draw) / (open - draw);
  return open / held * (1 - missed);
}

} // namespace

void validateRouting(const Routing &routing, const Group &group) {
  if (routing.experts % group.ranks != 0)
    throw Error(ErrorKind::InvalidArgument, routing.experts, " experts cannot be split over ",
                group.ranks, " ranks; use a number of ranks that divides the experts");
  const int64_t open = routing.experts / group.nodes * nodesToChooseFrom(routing, group);
  if (routing.topK > open)
    throw Error(ErrorKind::InvalidArgument, "a token cannot pick ", routing.topK, " of the ", open,
                " experts that it may reach; lower top-k",
                open < routing.experts ? ", or raise the node limit" : "");
}

Traffic deepEpTraffic(const Transfer &transfer) {
  const Group &group = transfer.group;
  return {transfer.bytes * partsReached(transfer, group.ranks),
          group.nodes == 1 ? 0 : transfer.bytes * partsReached(transfer, group.nodes)};
}

Traffic expertTraffic(const Transfer &transfer) {
  // One node in `nodes` is the token's own, and in each node one GPU already has it.
  const Group &group = transfer.group;
  const Traffic counted = deepEpTraffic(transfer);
  return {counted.intraNodeBytes * (1 - (1 / group.ranksPerNode())),
          counted.interNodeBytes * (group.nodes - 1) / group.nodes};
}

} // namespace tpo::network
