#include "transport/Connect.h"

#include "transport/nccl/NcclTransport.h"
#include "transport/peer/PeerTransport.h"

#include <cmath>

namespace tpo::runtime {
namespace {

using std::chrono::milliseconds;

/// What must be the same on every rank.
struct Terms {
  int64_t version = TPO_VERSION;
  int64_t size = 0;
  int64_t device = 0;
  int64_t sharedBytes = 0;
  int64_t transport = 0;
  int64_t borrowsCommunicator = 0;

  bool operator==(const Terms &) const = default;
};

struct Greeting {
  int64_t rank = 0;
  Terms terms;
  Place place;
};

void checkOptions(const tpo_group_options_t &options) {
  if (options.shared_bytes < 0 || options.deadline_ms < 0 || options.reserved_sms < 0)
    throw Error(ErrorKind::InvalidArgument,
                "shared_bytes, deadline_ms and reserved_sms cannot be negative");
  if (static_cast<unsigned>(options.transport) > TPO_TRANSPORT_NCCL)
    throw Error(ErrorKind::InvalidArgument, "there is no transport ", options.transport,
                "; use one of TPO_TRANSPORT_*");
  if (options.device == TPO_DEVICE_CPU &&
      (options.transport == TPO_TRANSPORT_NCCL || options.nccl_communicator))
    throw Error(ErrorKind::Unsupported, "NCCL joins GPUs only; on the CPU, use peer memory");
}

std::vector<Place> greet(const Bootstrap &bootstrap, const tpo_group_options_t &options,
                         const Device &device) {
  const Terms terms{.size = options.size,
                    .device = options.device,
                    .sharedBytes = options.shared_bytes,
                    .transport = options.transport,
                    .borrowsCommunicator = options.nccl_communicator != nullptr};
  const auto greetings =
      bootstrap.allGather(Greeting{options.rank, terms, Place::ofThisProcess(device.id())});
  std::vector<Place> places;
  for (const Greeting &greeting : greetings) {
    if (greeting.rank != std::ssize(places) || greeting.terms != greetings.front().terms)
      throw Error(
          ErrorKind::InvalidArgument, "the options of rank ", places.size(),
          " do not fit the group: ranks must count from 0, run one release of tpo, and "
          "agree on size, device, transport, whether to pass a communicator, and shared_bytes, "
          "which a plan's capacity sets");
    places.push_back(greeting.place);
  }
  return places;
}

/// One rank's attempts to reach the others.
class Connector {
public:
  Connector(const Bootstrap &bootstrap, const tpo_group_options_t &options,
            std::shared_ptr<Device> device)
      : bootstrap(bootstrap), options(options), device(std::move(device)),
        places(greet(bootstrap, options, *this->device)),
        arenaBytes(std::max(options.shared_bytes, options.size * linkTestBytesPerRank)) {}

  Connection byPeerMemory() {
    const char *means = options.device == TPO_DEVICE_CUDA ? "CUDA IPC" : "shared memory";
    return finish(PeerTransport::connect(bootstrap, places, device, arenaBytes), TPO_TRANSPORT_PEER,
                  concat("peer memory (", allShare(&Place::process) ? "one process" : means, ")"));
  }

  Connection byNccl() {
    auto communicator = connectNccl(bootstrap, *device, options);
    const std::string name = communicator->describe() + ", with fused GEMMs run piece by piece";
    return finish(createNcclTransport(bootstrap, allShare(&Place::host), device,
                                      std::move(communicator), arenaBytes),
                  TPO_TRANSPORT_NCCL, name);
  }

private:
  [[nodiscard]] bool allShare(uint64_t Place::*field) const {
    return std::ranges::count(places, places.front().*field, field) == bootstrap.size;
  }

  Connection finish(std::unique_ptr<Transport> transport, tpo_transport_t kind,
                    const std::string &name) {
    LinkReport report{kind};
    bootstrap.together([&] { report.linkTest = testLink(*transport, *device); });
    transport->watchdog()->setDeadline(deadlineOf(options));

    if (options.device == TPO_DEVICE_CUDA)
      report.ranksOnDevice =
          static_cast<int>(std::ranges::count(places, device->id(), &Place::device));
    device->setRanksOnDevice(report.ranksOnDevice);
    report.text = concat(name, "; sent ", report.linkTest.bytes, " bytes in ",
                         std::lround(report.linkTest.micros), " us as a link test");
    if (report.ranksOnDevice > 1)
      report.text += concat("; ", report.ranksOnDevice, " ranks share this GPU");
    return {device, std::move(transport), std::move(report)};
  }

  const Bootstrap &bootstrap;
  const tpo_group_options_t &options;
  const std::shared_ptr<Device> device;
  const std::vector<Place> places;
  const int64_t arenaBytes;
};

/// Every rank throws at the same point of an attempt, so all of them fall back together.
Connection connectByEither(Connector &connector) {
  std::string reason;
  try {
    return connector.byPeerMemory();
  } catch (const BootstrapError &) {
    throw;
  } catch (const Error &error) {
    reason = concat("peer memory is not used: ", error.what());
  }
  try {
    Connection connection = connector.byNccl();
    connection.report.text += "; " + reason;
    return connection;
  } catch (const Error &error) {
    throw Error(error.kind(), error.what(), " (", reason, ")");
  }
}

} // namespace

// A year is long enough, and keeps the clock's arithmetic from overflowing.
milliseconds deadlineOf(const tpo_group_options_t &options) {
  if (options.deadline_ms <= 0)
    return std::chrono::minutes(10);
  return std::min<milliseconds>(milliseconds(options.deadline_ms), std::chrono::years(1));
}

Connection connectGroup(const tpo_group_options_t &options,
                        const std::function<std::shared_ptr<Device>()> &createDevice) {
  const Bootstrap bootstrap(options);
  std::shared_ptr<Device> device;
  bootstrap.together([&] {
    checkOptions(options);
    device = createDevice();
  });

  Connector connector(bootstrap, options, device);
  if (options.transport == TPO_TRANSPORT_NCCL)
    return connector.byNccl();
  if (options.transport == TPO_TRANSPORT_PEER || options.device == TPO_DEVICE_CPU)
    return connector.byPeerMemory();
  return connectByEither(connector);
}

} // namespace tpo::runtime
