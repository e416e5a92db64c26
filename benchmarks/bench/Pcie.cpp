// A region timed with every message crossing PCIe.
#include "bench/PlainRegion.h"
#include "bench/ranks/Region.h"
#include "bench/ranks/Replay.h"
#include "device/cuda/CudaDevice.h"

#include <list>

namespace tpo::bench {

using namespace runtime;

namespace {

/// Two reduce-scatters and two all-gathers.
constexpr int collectivesPerRegion = 4;

Json timeAt(const Request &request, harness::Backend &backend, int64_t tokens) {
  auto *const stream = static_cast<cudaStream_t>(backend.stream());
  const auto device = createCudaDevice(0);
  const auto serial = std::make_shared<const plan::Plan>(loadRegion(request.plans.at("serial"), 1));
  const int64_t collectiveBytes = collectiveBytesOf(*serial, tokens);
  const int64_t storeBytes = collectivesPerRegion * collectiveBytes;

  std::list<Replay> replays;
  std::map<std::string, RankResults> results;
  MirroredRanks ranks;
  Stopwatch stopwatch(stream);
  for (const auto &[strategy, path] : request.plans) {
    Replay &replay = replays.emplace_back(backend, storeBytes);
    replay.load(std::make_shared<const plan::Plan>(loadRegion(path, 1)));
    results[strategy] = replay.verify({tokens}, strategy);
    ranks[strategy] = replay.takeRank();
    stopwatch.add(strategy, [&rank = *ranks[strategy]] { rank.launch(); });
  }
  double error = 0;
  for (const auto &[strategy, found] : results)
    error = std::max(error, requireClose(found, results.at("serial"), serial->dtype, strategy));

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

} // namespace tpo::bench
