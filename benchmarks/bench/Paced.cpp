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
constexpr int64_t probeBytes = int64_t{8} << 20;

/// Keeps the pace set by what the host link has done lately, since its rate drifts.
class Calibration {
public:
  Calibration(Pace &pace, const HostLink &link, const PlainRegion &tiny, cudaStream_t stream)
      : pace(pace), link(link), tiny(tiny), stopwatch(stream) {
    // The copy in front lets the host get ahead.
    stopwatch.leadWith([&link] { link.upload(probeBytes); });
  }

  void update() {
    const double none = betweenKernels(0, 8);
    const double brief = betweenKernels(shortBytes, 8);
    const double rate = (probeBytes - shortBytes) / (betweenKernels(probeBytes, 2) - brief);
    pace.hostBytesPerMicro = remember(rates, rate);
    pace.copyOverheadMicros = remember(overheads, brief - none - (shortBytes / rate));
  }

  /// The link rate that the clock gives now, as a share of the intended one.
  double accuracy() {
    const double micros = betweenKernels(probeBytes, 2) - betweenKernels(shortBytes, 8);
    return (probeBytes - shortBytes) / micros / pace.hostBytesPerMicro;
  }

private:
  static constexpr int64_t shortBytes = int64_t{128} << 10;
  static constexpr size_t memory = 5;

  double betweenKernels(int64_t bytes, int repeats) {
    const auto enqueue = [&] {
      tiny.gather.enqueue();
      if (bytes > 0)
        link.upload(bytes);
    };
    return stopwatch.sample(enqueue, repeats).micros;
  }

  static double remember(std::vector<double> &latest, double value) {
    latest.push_back(value);
    if (latest.size() > memory)
      latest.erase(latest.begin());
    return median(latest);
  }

  Pace &pace;
  const HostLink &link;
  const PlainRegion &tiny;
  Stopwatch stopwatch;
  std::vector<double> rates;
  std::vector<double> overheads;
};

} // namespace

Json timePacedRegions(const Request &request) {
  const Cluster &cluster = request.cluster;
  const auto backend = harness::createBackend(TPO_DEVICE_CUDA);
  auto *const stream = static_cast<cudaStream_t>(backend->stream());

  const HostLink link(*createCudaDevice(0), stream, clockBytes);
  Pace pace{link.host, link.gpu, clockBytes};
  MirroredRanks ranks;
  for (const auto &[strategy, path] : request.plans)
    ranks[strategy] = std::make_unique<MirroredRank>(
        *backend, std::make_shared<const plan::Plan>(loadRegion(path, callsPerLaunch)),
        [&](const auto &device, const plan::Plan &region) {
          return std::make_unique<PacedTransport>(device, region.tp, region.sharedBytes, pace);
        });
  const auto serial = ranks.at("serial")->region;
  pace.linkBytesPerMicro = cluster.peerCopy.gigabytesPerSecond * cluster.linkScale * 1e3;
  pace.collectiveMicros = [&](plan::CollectiveKind kind, int64_t bytes) {
    return collectiveMicros(cluster, kind, serial->tp, static_cast<double>(bytes));
  };
  const auto computeOnly = createComputeOnlyRank(*backend, serial);
  const PlainRegion tiny(*backend, *serial, 1);
  Calibration calibration(pace, link, tiny, stream);
  // The first samples also load the kernel.
  for (int sample = 0; sample < 8; ++sample)
    calibration.update();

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

    std::vector<double> accuracies;
    const auto times = stopwatch.run(request.rounds, [&] {
      accuracies.push_back(calibration.accuracy());
      calibration.update();
    });
    Json row = regionRow(cluster, ranks, tokens, times);
    row["link_gb_per_s"] = pace.linkBytesPerMicro * median(accuracies) / 1e3;
    row["clock_gb_per_s"] = pace.hostBytesPerMicro / 1e3;
    row["clock_overhead_us"] = pace.copyOverheadMicros;
    rows.push_back(row);
  }
  return rows;
}

} // namespace tpo::bench
