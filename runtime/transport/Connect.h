#pragma once

#include "transport/LinkTest.h"
#include "transport/nccl/NcclLibrary.h"
#include "transport/topology/Topology.h"

namespace tpo::runtime {

class Communicator;

/// See tpo_group_info_t.
struct LinkReport {
  tpo_transport_t transport = TPO_TRANSPORT_PEER;
  int ranksOnDevice = 1;
  LinkTest linkTest;
  std::string text;
  std::string warning;
  std::string links;
  bool hasNccl = false;
  /// Whether no GPU has two of the ranks, so that their times mean something.
  bool hasOwnGpus = false;
  /// Stands for the GPUs and for what the options ask of them.
  uint64_t requestDigest = 0;
  /// Stands for that, and for all else that the group's speed is known to depend on.
  uint64_t machineDigest = 0;
};

struct Connection {
  std::shared_ptr<Device> device;
  std::unique_ptr<Transport> transport;
  /// Set if that is peer memory, and the group has NCCL too.
  std::unique_ptr<Transport> ncclBeside;
  LinkReport report;
  /// Of whichever transport is NCCL.
  std::weak_ptr<Communicator> communicator;
};

/// Where start-up learns of the machine.
struct Surroundings {
  const NcclLibrary &(*findNccl)() = NcclLibrary::get;
  const Nvml *(*findNvml)() = Nvml::get;
  std::function<Place(const DeviceId &)> findPlace = Place::ofThisProcess;
  /// See tpo_group_options_t.shares_nccl_with.
  std::weak_ptr<Communicator> earlierCommunicator;
  /// Of that group too, if it had NCCL to choose from.
  std::optional<tpo_transport_t> earlierChoice;
};

/// Joins a group by the transport that the options name, or else by the faster of those that the
/// topology allows and that pass the link test.
///
/// Every rank calls this together. If anything fails on one rank, `createDevice` included, it
/// throws on all of them.
Connection connectGroup(const tpo_group_options_t &options,
                        const std::function<std::shared_ptr<Device>()> &createDevice,
                        const Surroundings &surroundings = {});

} // namespace tpo::runtime
