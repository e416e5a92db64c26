#include "api/Handles.h"
#include "api/Status.h"
#include "bench/MirroredRank.h"
#include "bench/PlainRegion.h"
#include "bench/Region.h"
#include "device/cuda/CudaDevice.h"
#include "harness/Session.h"
#include "transport/mirror/MirrorTransport.h"

#include <cstring>

namespace tpo::bench {

using namespace runtime;

namespace {

/// Two reduce-scatters and two all-gathers.
constexpr int collectivesPerRegion = 4;

/// What one rank sends in a collective of the region.
int64_t collectiveBytesOf(const plan::Plan &region, int64_t tokens) {
  int64_t rowBytes = 0;
  for (const plan::Argument &argument : region.functions[0].arguments)
    if (argument.shape.space == plan::RowSpace::Shard)
      rowBytes = argument.shape.columnsOn(0, region.tp) * byteSize(region.dtype);
  return (region.tp - 1) * plan::evenShare(tokens, region.tp, 0).count * rowBytes;
}

/// Runs every rank, and keeps rank 0's messages.
harness::Session recordingSession(const std::shared_ptr<const plan::Plan> &region,
                                  Recording &recording) {
  const auto createGroup = [&](const tpo_group_options_t *options, tpo_group_t **group) {
    return guarded([&] {
      auto [device, peers, nccl, report, communicator] =
          connectGroup(*options, [] { return createCudaDevice(0); });
      *group = new tpo_group_t{std::make_shared<Group>(
          options->rank, options->size, device,
          recordMessages(std::move(peers), device, options->rank, recording))};
    });
  };
  return harness::Session(region, {.device = TPO_DEVICE_CUDA, .createGroup = createGroup});
}

/// One strategy's recorded run, and its replay.
struct Replay {
  Replay(Device &device, int64_t storeBytes) {
    recording.incoming = {device.allocateHost(storeBytes), storeBytes};
    recording.outgoing = {device.allocateHost(storeBytes), storeBytes};
  }

  Recording recording;
  std::vector<harness::Output> outputs;

  [[nodiscard]] std::unique_ptr<MirroredRank>
  createRank(harness::Backend &backend, const std::shared_ptr<const plan::Plan> &region,
             std::byte *outbox) const {
    return std::make_unique<MirroredRank>(backend, region,
                                          [&](const auto &own, const plan::Plan &plan) {
                                            return std::make_unique<ReplayTransport>(
                                                own, plan.tp, plan.sharedBytes, recording, outbox);
                                          });
  }

  /// Replays into NaN. A step that ran before its rows had crossed the link would spread it.
  void verify(const std::string &strategy, MirroredRank &rank, harness::Backend &backend,
              int64_t tokens, std::byte *outbox) const {
    const int64_t sentBytes = recording.outgoing.usedBytes;
    std::memset(outbox, nanByte, sentBytes);
    backend.fillWithNaN(rank.sharedArena().data(), rank.region->sharedBytes);
    rank.zeroGradients();
    rank.prepare({tokens});
    rank.launch();
    if (rank.hasDirectKernels(tokens))
      return verifyDirect(strategy, rank, tokens);
    for (size_t index = 0; index < outputs.size(); ++index)
      if (rank.output(index) != outputs[index][0])
        throw Error(ErrorKind::Device, strategy, ": output ", index,
                    " of the replay differs from the run of all ranks");
    if (std::memcmp(outbox, recording.outgoing.data.get(), sentBytes) != 0)
      throw Error(ErrorKind::Device, strategy,
                  ": the replay sent other rows than the run of all ranks did");
  }

  /// The recorded run took the steps one by one, and so rounded otherwise. No rows go out, since
  /// peers would have fetched them.
  void verifyDirect(const std::string &strategy, MirroredRank &rank, int64_t tokens) const {
    std::vector<harness::Slice> first;
    for (size_t index = 0; index < outputs.size(); ++index) {
      first.push_back(rank.output(index));
      const harness::Comparison found =
          harness::compare({&first.back(), 1}, harness::assemble(outputs[index]));
      if (!found.passes(rank.region->dtype))
        throw Error(ErrorKind::Device, strategy, ": output ", index, " of the replay is ",
                    found.relativeError, " off the run of all ranks");
    }
    rank.zeroGradients();
    rank.prepare({tokens});
    rank.launch();
    for (size_t index = 0; index < outputs.size(); ++index)
      if (rank.output(index) != first[index])
        throw Error(ErrorKind::Device, strategy, ": output ", index,
                    " differs between two replays");
  }
};

/// The worst error of any strategy's run of all ranks, against the serial one's.
double compareStrategies(const std::map<std::string, Replay> &replays, plan::DType dtype) {
  harness::Comparison worst;
  const auto &serial = replays.at("serial").outputs;
  for (size_t index = 0; index < serial.size(); ++index) {
    const harness::HostMatrix expected = harness::assemble(serial[index]);
    for (const auto &[strategy, replay] : replays)
      worst.merge(harness::compare(replay.outputs[index], expected));
  }
  if (!worst.passes(dtype))
    throw Error(ErrorKind::Device, "the strategies' results differ by ", worst.relativeError);
  return worst.relativeError;
}

Json timeAt(const Request &request, harness::Backend &backend, int64_t tokens) {
  auto *const stream = static_cast<cudaStream_t>(backend.stream());
  const auto device = createCudaDevice(0);
  const auto serial = std::make_shared<const plan::Plan>(loadRegion(request.plans.at("serial"), 1));
  const int64_t collectiveBytes = collectiveBytesOf(*serial, tokens);
  const int64_t storeBytes = collectivesPerRegion * collectiveBytes;
  const Memory outbox = device->allocateHost(storeBytes);

  std::map<std::string, Replay> replays;
  MirroredRanks ranks;
  Stopwatch stopwatch(stream);
  for (const auto &[strategy, path] : request.plans) {
    const auto region = std::make_shared<const plan::Plan>(loadRegion(path, 1));
    Replay &replay = replays.try_emplace(strategy, *device, storeBytes).first->second;
    replay.outputs = recordingSession(region, replay.recording).run({{tokens}});
    ranks[strategy] = replay.createRank(backend, region, outbox.get());
    MirroredRank &rank = *ranks[strategy];
    replay.verify(strategy, rank, backend, tokens, outbox.get());
    stopwatch.add(strategy, [&rank] { rank.launch(); });
  }
  const double error = compareStrategies(replays, serial->dtype);

  const auto computeOnly = createComputeOnlyRank(backend, serial);
  computeOnly->prepare({tokens});
  stopwatch.add("compute", [&] { computeOnly->launch(); });
  // The same kernel, with the peers' rows in device memory.
  std::unique_ptr<MirroredRank> unhindered;
  if (ranks.contains("direct")) {
    unhindered = createComputeOnlyRank(backend, ranks.at("direct")->region);
    unhindered->prepare({tokens});
    stopwatch.add("unhindered", [&] { unhindered->launch(); });
  }
  const PlainRegion plain(backend, *serial, tokens);
  stopwatch.add("plain", [&] { plain.enqueue(); });
  const HostLink link(*device, stream, collectiveBytes);
  stopwatch.add("transfer", [&] {
    for (int collective = 0; collective < collectivesPerRegion; ++collective)
      link.exchange();
  });

  const auto times = stopwatch.run(request.rounds);
  Json row = regionRow(request.cluster, ranks, tokens, times);
  row["transfer_us"] = times.at("transfer").micros;
  row["link_gb_per_s"] = static_cast<double>(storeBytes) / times.at("transfer").micros / 1e3;
  if (unhindered)
    row["direct_without_link_us"] = times.at("unhindered").micros;
  row["max_relative_error"] = error;
  return row;
}

} // namespace

Json timePcieRegions(const Request &request) {
  const auto backend = harness::createBackend(TPO_DEVICE_CUDA);
  Json rows = Json::array();
  for (const int64_t tokens : request.tokens)
    rows.push_back(timeAt(request, *backend, tokens));
  return rows;
}

Json checkPcieReplays(const Request &request) {
  const auto backend = harness::createBackend(TPO_DEVICE_CUDA);
  const auto device = createCudaDevice(0);
  const plan::Plan serial = loadRegion(request.plans.at("serial"), 1);
  const int64_t storeBytes = std::ssize(serial.functions) * collectivesPerRegion *
                             collectiveBytesOf(serial, std::ranges::max(request.tokens));
  const Memory outbox = device->allocateHost(storeBytes);
  Replay replay(*device, storeBytes);

  Json rows = Json::array();
  for (const auto &[strategy, path] : request.plans) {
    const auto region = std::make_shared<const plan::Plan>(loadRegion(path, 1));
    harness::Session session = recordingSession(region, replay.recording);
    const auto rank = replay.createRank(*backend, region, outbox.get());
    for (const int64_t tokens : request.tokens) {
      replay.recording.clear();
      replay.outputs = session.run({{tokens}});
      replay.verify(concat(strategy, " at ", tokens, " tokens"), *rank, *backend, tokens,
                    outbox.get());
      rows.push_back({{"tokens", tokens}, {"schedule", describeSchedule(*region, tokens)}});
    }
  }
  return rows;
}

} // namespace tpo::bench
