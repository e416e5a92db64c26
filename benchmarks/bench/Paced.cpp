#include "bench/HostLink.h"
#include "bench/MirroredRank.h"
#include "bench/PlainRegion.h"
#include "bench/Region.h"
#include "cuda/CudaDevice.h"
#include "tpo/Simulator/StepCost.h"
#include "transport/MirrorTransport.h"

namespace tpo::bench {

using namespace runtime;

namespace {

/// A launch describes its batch to the GPU once, however many regions follow.
constexpr int callsPerLaunch = 2;
/// Three milliseconds of PCIe 5.
constexpr int64_t clockBytes = int64_t{160} << 20;
constexpr int64_t probeBytes = int64_t{32} << 20;

/// Sets the clock from what the host link does now, since its rate drifts.
void calibrate(Pace &pace, const HostLink &link, const PlainRegion &tiny, cudaStream_t stream) {
  constexpr int64_t shortBytes = int64_t{128} << 10;
  const auto betweenKernels = [&](int64_t bytes) {
    return [&, bytes] {
      tiny.gather.enqueue();
      if (bytes > 0)
        link.upload(bytes);
    };
  };
  Stopwatch stopwatch(stream);
  stopwatch.leadWith([&] { link.upload(probeBytes); });
  stopwatch.add("none", betweenKernels(0));
  stopwatch.add("short", betweenKernels(shortBytes));
  stopwatch.add("long", betweenKernels(probeBytes));
  const auto times = stopwatch.run(9);
  pace.hostBytesPerMicro =
      (probeBytes - shortBytes) / (times.at("long").micros - times.at("short").micros);
  pace.copyOverheadMicros =
      times.at("short").micros - times.at("none").micros - (shortBytes / pace.hostBytesPerMicro);
}

} // namespace

Json timePacedRegions(const Request &request) {
  const Cluster &cluster = request.cluster;
  const auto backend = harness::createBackend(TPO_DEVICE_CUDA);
  auto *const stream = static_cast<cudaStream_t>(backend->stream());

  Pace pace;
  MirroredRanks ranks;
  for (const auto &[strategy, path] : request.plans)
    ranks[strategy] = std::make_unique<MirroredRank>(
        *backend, std::make_shared<const plan::Plan>(loadRegion(path, callsPerLaunch)),
        [&](const auto &device, const plan::Plan &region) {
          return std::make_unique<PacedTransport>(device, region.tp, region.sharedBytes, pace,
                                                  clockBytes);
        });
  const auto serial = ranks.at("serial")->region;
  pace.linkBytesPerMicro = cluster.peerCopy.gigabytesPerSecond * cluster.linkScale * 1e3;
  pace.collectiveMicros = [&](plan::CollectiveKind kind, int64_t bytes) {
    return collectiveMicros(cluster, kind, serial->tp, static_cast<double>(bytes));
  };
  const auto computeOnly = createComputeOnlyRank(*backend, serial);
  const HostLink link(*createCudaDevice(0), stream, probeBytes);
  const PlainRegion tiny(*backend, *serial, 1);

  Json rows = Json::array();
  for (const int64_t tokens : request.tokens) {
    const PlainRegion plain(*backend, *serial, tokens);
    Stopwatch stopwatch(stream);
    const auto add = [&](const std::string &name, MirroredRank &rank) {
      rank.prepare(tokens);
      stopwatch.add(name, [&rank] { rank.launch(); }, callsPerLaunch);
    };
    for (const auto &[strategy, rank] : ranks)
      add(strategy, *rank);
    add("compute", *computeOnly);
    stopwatch.add(
        "plain",
        [&] {
          for (int call = 0; call < callsPerLaunch; ++call)
            plain.enqueue();
        },
        callsPerLaunch);
    stopwatch.add("clock", [&] { link.upload(probeBytes); });

    calibrate(pace, link, tiny, stream);
    const auto times = stopwatch.run(request.rounds);
    Json row = regionRow(cluster, ranks, tokens, times);
    const double clockSpeed = probeBytes / times.at("clock").micros / pace.hostBytesPerMicro;
    row["link_gb_per_s"] = pace.linkBytesPerMicro * clockSpeed / 1e3;
    row["clock_gb_per_s"] = pace.hostBytesPerMicro / 1e3;
    row["clock_overhead_us"] = pace.copyOverheadMicros;
    rows.push_back(row);
  }
  return rows;
}

} // namespace tpo::bench
