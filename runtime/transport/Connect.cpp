#include "transport/Connect.h"

#include "plan/serial/SerialPlan.h"
#include "support/Cache.h"
#include "support/Digest.h"
#include "transport/Race.h"
#include "transport/nccl/NcclTransport.h"
#include "transport/nccl/Settings.h"
#include "transport/peer/PeerTransport.h"

#include <cmath>

namespace tpo::runtime {
namespace {

/// Large enough to time a link's rate, and not its latency.
constexpr int64_t raceBytes = int64_t{16} << 20;
constexpr int raceRepeats = 4;

/// What must be the same on every rank.
struct Terms {
  int64_t version = TPO_VERSION;
  int64_t size = 0;
  int64_t device = 0;
  int64_t sharedBytes = 0;
  int64_t transport = 0;
  int64_t borrowsCommunicator = 0;
  int64_t trial = 0;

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
  if (static_cast<unsigned>(options.trial) > TPO_TRIAL_OFF)
    throw Error(ErrorKind::InvalidArgument, "there is no trial mode ", options.trial,
                "; use one of TPO_TRIAL_*");
  if (options.device == TPO_DEVICE_CPU &&
      (options.transport == TPO_TRANSPORT_NCCL || options.nccl_communicator))
    throw Error(ErrorKind::Unsupported, "NCCL joins GPUs only; on the CPU, use peer memory");
}

std::vector<Place> greet(const Bootstrap &bootstrap, const tpo_group_options_t &options,
                         const Place &here) {
  const Terms terms{.size = options.size,
                    .device = options.device,
                    .sharedBytes = options.shared_bytes,
                    .transport = options.transport,
                    .borrowsCommunicator = options.nccl_communicator != nullptr,
                    .trial = options.trial};
  const auto greetings = bootstrap.allGather(Greeting{options.rank, terms, here});
  std::vector<Place> places;
  for (const Greeting &greeting : greetings) {
    if (greeting.rank != std::ssize(places) || greeting.terms != greetings.front().terms)
      throw Error(ErrorKind::InvalidArgument, "the options of rank ", places.size(),
                  " do not fit the group: ranks must count from 0, run one release of tpo, and "
                  "agree on size, device, transport, trial, whether to pass a communicator, and "
                  "shared_bytes, "
                  "which a plan's capacity sets");
    places.push_back(greeting.place);
  }
  return places;
}

/// What `attempt` throws, if it does. Every rank throws at the same point of an
/// attempt, so all of them go on to the next together.
std::optional<Error> failureOf(const std::function<void()> &attempt) {
  try {
    attempt();
    return std::nullopt;
  } catch (const BootstrapError &) {
    throw;
  } catch (const Error &error) {
    return error;
  }
}

/// One rank's attempts to reach the others.
class Connector {
public:
  Connector(const Bootstrap &bootstrap, const tpo_group_options_t &options,
            std::shared_ptr<Device> device, const Surroundings &surroundings)
      : bootstrap(bootstrap), options(options), surroundings(surroundings),
        device(std::move(device)),
        places(greet(bootstrap, options, surroundings.findPlace(this->device->id()))),
        topology(Topology::find(bootstrap, places, surroundings.findNvml)),
        settingsDigests(bootstrap.allGather(digestNcclSettings())),
        arenaBytes(std::max({options.shared_bytes, options.size * linkTestBytesPerRank,
                             wantsNcclBeside() || hasOwnGpus() ? raceBytes : 0})) {}

  Connection connect() && {
    if (options.transport == TPO_TRANSPORT_NCCL)
      useNccl();
    else if (options.transport == TPO_TRANSPORT_PEER || !isGpu())
      usePeerMemory();
    else
      useEither();
    if (transport->collectives() && hasOwnGpus() && report.warning.empty())
      warnOfSlowLink(timeNccl(*transport));
    return finish();
  }

private:
  [[nodiscard]] bool isGpu() const { return options.device == TPO_DEVICE_CUDA; }
  [[nodiscard]] bool allShare(uint64_t Place::*field) const {
    return std::ranges::count(places, places.front().*field, field) == bootstrap.size;
  }
  [[nodiscard]] bool allDifferIn(auto field) const {
    return std::ranges::all_of(places, [&](const Place &place) {
      return std::ranges::count(places, place.*field, field) == 1;
    });
  }
  [[nodiscard]] bool hasOwnGpus() const {
    return isGpu() && bootstrap.size > 1 && allDifferIn(&Place::device);
  }
  /// NCCL refuses two ranks on one GPU, and its threads of one process can block each other.
  [[nodiscard]] bool wantsNcclBeside() const {
    return options.transport == TPO_TRANSPORT_AUTO && isGpu() && bootstrap.size > 1 &&
           (options.nccl_communicator ||
            (allDifferIn(&Place::device) && allDifferIn(&Place::process)));
  }
  [[nodiscard]] bool canTestFlags() const {
    return bootstrap.size > 1 && transport->readyFlags() && allDifferIn(&Place::process);
  }
  [[nodiscard]] int ncclSms() const {
    return plan::smsOfNccl(topology.usesNvLink(/*isOverNccl=*/true));
  }

  /// On every rank, since all must compile the same plan.
  [[nodiscard]] bool packsAttention() const {
    int packs = 1;
    bootstrap.together([&] { packs = device->packsAttention() ? 1 : 0; });
    return std::ranges::min(bootstrap.allGather(packs)) == 1;
  }

  void disconnect() {
    ncclBeside.reset();
    transport.reset();
  }

  void usePeerMemory() {
    disconnect();
    transport = PeerTransport::connect(bootstrap, places, device, arenaBytes);
    bootstrap.together([&] { report.linkTest = testLink(*transport, *device, canTestFlags()); });
    const char *means = isGpu() ? "CUDA IPC" : "shared memory";
    name = concat("peer memory (", allShare(&Place::process) ? "one process" : means, ")");
  }

  std::shared_ptr<Communicator> findCommunicator() {
    std::shared_ptr<Communicator> found = surroundings.earlierCommunicator.lock();
    const bool serves = found && !found->attachment->isAborted() && !options.nccl_communicator &&
                        found->isOwnOn(device->id());
    if (std::ranges::min(bootstrap.allGather(serves ? 1 : 0)) == 0)
      found = Communicator::connect(surroundings.findNccl, bootstrap, *device, options);
    latestCommunicator = found;
    return found;
  }

  void useNccl(std::shared_ptr<Communicator> communicator = nullptr) {
    disconnect();
    if (!communicator)
      communicator = findCommunicator();
    name = communicator->describe() + ", with fused GEMMs run piece by piece";
    transport = createNcclTransport(bootstrap, topology.hosts == 1, device, std::move(communicator),
                                    ncclSms(), arenaBytes);
    bootstrap.together([&] { report.linkTest = testLink(*transport, *device); });
  }

  void useEither() {
    const std::optional<std::string> objection =
        topology.hosts == 1 ? topology.whyNoPeerAccess() : std::nullopt;
    if (objection) {
      remark = "peer memory is not used: " + *objection;
      const std::optional<Error> failure = failureOf([&] { useNccl(); });
      if (failure && topology.limit)
        throw Error(failure->kind(), failure->what(), " (", remark, ")");
      if (failure) {
        usePeerMemory();
        doWithoutNccl(*failure);
      }
    } else if (const std::optional<Error> failure = failureOf([&] { usePeerMemory(); })) {
      fallBackToNccl(*failure);
    } else if (wantsNcclBeside()) {
      addNccl();
    }
  }

  void fallBackToNccl(const Error &cause) {
    remark = concat("peer memory is not used: ", cause.what());
    if (const std::optional<Error> failure = failureOf([&] { useNccl(); }))
      throw Error(failure->kind(), failure->what(), " (", remark, ")");
    if (allShare(&Place::kernel))
      report.warning = concat(
          "the ranks are on one machine, but rows move by NCCL, which overlaps less, since ",
          cause.what(), "; check that they share one container, user and PID namespace, and that ",
          "nvidia-smi topo -p2p w shows peer access");
  }

  void doWithoutNccl(const Error &cause) {
    remark = concat("NCCL is not used: ", cause.what());
    report.warning = concat("whole collectives run over peer memory, and no schedule is tried ",
                            "against NCCL's, since ", cause.what());
  }

  void addNccl() {
    std::shared_ptr<Communicator> communicator;
    std::optional<Error> failure = failureOf([&] { communicator = findCommunicator(); });
    if (failure)
      return doWithoutNccl(*failure);
    bool isNcclFaster = false;
    failure = failureOf([&] {
      bootstrap.together([&] {
        ncclBeside = createNcclBeside(*transport, device, communicator, ncclSms());
        testLink(*ncclBeside, *device);
      });
      isNcclFaster = race();
    });
    if (failure) {
      // It has broken the watchdog that the two share.
      usePeerMemory();
      doWithoutNccl(*failure);
    } else if (isNcclFaster) {
      remark = "peer memory is slower: " + remark;
      useNccl(communicator);
    } else {
      name += concat(", and for whole collectives ", communicator->describe());
    }
  }

  /// The slowest rank's best of a few.
  double timeTogether(const std::function<double()> &time) {
    double best = HUGE_VAL;
    bootstrap.together([&] {
      for (int round = 0; round < 3; ++round)
        best = std::min(best, time());
    });
    return std::ranges::max(bootstrap.allGather(best));
  }

  [[nodiscard]] int64_t raceSlotBytes() const {
    return raceBytes / bootstrap.size / linkTestBytesPerRank * linkTestBytesPerRank;
  }

  double timeNccl(Transport &nccl) {
    return timeTogether([&] { return timeAllGather(nccl, *device, raceSlotBytes(), raceRepeats); });
  }

  /// Whether all rows are to move by NCCL.
  bool race() {
    const double peerMicros = timeTogether([&] {
      return canTestFlags() ? timeFlaggedGather(*transport, *device, raceSlotBytes(), raceRepeats)
                            : timeAllGather(*transport, *device, raceSlotBytes(), raceRepeats);
    });
    const double ncclMicros = timeNccl(*ncclBeside);
    remark = concat("an all-gather of 16 MiB takes ", std::lround(peerMicros),
                    " us by peer copies and ", std::lround(ncclMicros), " us by NCCL");
    // The times of ranks that share a GPU decide nothing.
    const Race times = hasOwnGpus() ? Race{peerMicros, ncclMicros} : Race{};
    const bool isCached =
        bootstrap.rank == 0 && keepFirstInCache("transports", machineDigest(),
                                                times.favoursNccl() ? "nccl" : "peer") == "nccl";
    std::optional<bool> inherited;
    if (surroundings.earlierChoice)
      inherited = surroundings.earlierChoice == TPO_TRANSPORT_NCCL;
    const bool choosesNccl =
        bootstrap.allGather(times.choosesNccl(isCached, inherited) ? 1 : 0).front() == 1;

    if (choosesNccl || times.favoursNccl())
      remark += concat("; the first choice is kept in '", cacheFolder("transports").string(),
                       "', so delete that to choose again");
    constexpr const char *suspects = "); check ACS, the IOMMU and nvidia-smi topo -m";
    if (choosesNccl)
      report.warning = concat("rows move by NCCL, which overlaps less, since peer memory is ",
                              "slower here (", remark, suspects);
    else if (times.isPeerFarSlower())
      report.warning = concat("peer memory has become far slower than NCCL (", remark, suspects);
    else
      warnOfSlowLink(peerMicros);
    return choosesNccl;
  }

  /// The floors are about a quarter of the slowest profile of each kind.
  void warnOfSlowLink(double gatherMicros) {
    const double gigabytesPerSecond =
        static_cast<double>(raceSlotBytes() * (bootstrap.size - 1)) / 1e3 / gatherMicros;
    const auto warnBelow = [&](double floor, const char *suspect) {
      if (gigabytesPerSecond < floor)
        report.warning = concat("the link moves ", std::round(gigabytesPerSecond * 10) / 10,
                                " GB/s, far below any profile of ", topology.describe(),
                                "; check for other jobs, and ", suspect);
    };
    if (topology.hosts > 1)
      warnBelow(3, "with NCCL_DEBUG=INFO that NCCL uses InfiniBand or RoCE, and not sockets");
    else if (topology.usesNvLink(/*isOverNccl=*/transport->collectives() != nullptr))
      warnBelow(40, "nvidia-smi nvlink -s");
    else if (topology.furthest != Path::SameGpu)
      warnBelow(4, "the PCIe slots' width and generation");
  }

  [[nodiscard]] uint64_t requestDigest() const {
    Digest digest;
    for (const Place &place : places)
      digest.add(place.device);
    return digest.add(options.transport).add(options.trial).add(options.reserved_sms).value();
  }

  [[nodiscard]] uint64_t machineDigest() const {
    const bool hasNccl = ncclBeside || transport->collectives();
    Digest digest;
    for (const uint64_t each : settingsDigests)
      digest.add(each);
    return digest.add(requestDigest())
        .add(TPO_VERSION)
        .add(hasNccl ? surroundings.findNccl().version : 0)
        .add(transport->collectives() ? 1 : 0)
        .value();
  }

  Connection finish() {
    transport->watchdog()->setDeadline(deadlineOf(options));
    const bool isOverNccl = transport->collectives() != nullptr;
    report.transport = isOverNccl ? TPO_TRANSPORT_NCCL : TPO_TRANSPORT_PEER;
    report.hasNccl = isOverNccl || ncclBeside;
    report.hasOwnGpus = hasOwnGpus();
    report.links = topology.linksFlag(isOverNccl);
    if (isGpu() && !packsAttention())
      report.links += report.links.empty() ? "staged" : ",staged";
    report.requestDigest = requestDigest();
    report.machineDigest = machineDigest();
    if (isGpu())
      report.ranksOnDevice = static_cast<int>(
          std::ranges::count(places, places[bootstrap.rank].device, &Place::device));
    device->setRanksOnDevice(report.ranksOnDevice);

    report.text = concat(name, "; sent ", report.linkTest.bytes, " bytes in ",
                         std::lround(report.linkTest.micros), " us as a link test");
    if (report.ranksOnDevice > 1)
      report.text += concat("; ", report.ranksOnDevice, " ranks share this GPU");
    for (const std::string &more : {topology.describe(), remark})
      report.text += more.empty() ? "" : "; " + more;
    return {device, std::move(transport), std::move(ncclBeside), std::move(report),
            latestCommunicator};
  }

  const Bootstrap &bootstrap;
  const tpo_group_options_t &options;
  const Surroundings &surroundings;
  const std::shared_ptr<Device> device;
  const std::vector<Place> places;
  const Topology topology;
  const std::vector<uint64_t> settingsDigests;
  const int64_t arenaBytes;

  std::unique_ptr<Transport> transport;
  std::unique_ptr<Transport> ncclBeside;
  std::weak_ptr<Communicator> latestCommunicator;
  LinkReport report;
  /// Of the transport, and what else the report says of the choice.
  std::string name;
  std::string remark;
};

} // namespace

Connection connectGroup(const tpo_group_options_t &options,
                        const std::function<std::shared_ptr<Device>()> &createDevice,
                        const Surroundings &surroundings) {
  const Bootstrap bootstrap(options);
  std::shared_ptr<Device> device;
  bootstrap.together([&] {
    checkOptions(options);
    device = createDevice();
  });
  return Connector(bootstrap, options, device, surroundings).connect();
}

} // namespace tpo::runtime
