#pragma once

#include "core/FusedSteps.h"
#include "core/Transport.h"
#include "plan/Error.h"

namespace tpo::runtime {

/// One rank's membership of a tensor-parallel group: what all its executables share.
class Group {
public:
  Group(int rank, int size, std::shared_ptr<Device> device, std::unique_ptr<Transport> transport)
      : rank(rank), size(size), device(std::move(device)), transport(std::move(transport)),
        fusionCounters(*this->device),
        sent(static_cast<size_t>(size) * plan::maxLanes, initialCount) {}

  /// The count that `lane` had reached with the peer `distance` away when this call began. Ranks
  /// run the same steps, so the peer `size - distance` away has counted as far with this rank.
  uint32_t &signalsSent(int lane, int distance) { return sent[(distance * plan::maxLanes) + lane]; }

  const int rank;
  const int size;
  const std::shared_ptr<Device> device;
  const std::unique_ptr<Transport> transport;
  FusionCounters fusionCounters;
  /// Set by a call that stopped half way, which leaves the ranks out of step for good.
  std::optional<Error> failure;

private:
  std::vector<uint32_t> sent;
};

} // namespace tpo::runtime
