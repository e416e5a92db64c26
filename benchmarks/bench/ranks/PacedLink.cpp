#include "bench/ranks/PacedLink.h"

#include "device/cuda/CudaDevice.h"
#include "kernels/copy/cuda/Moves.h"
#include "tpo/Simulator/StepCost.h"

namespace tpo::bench {

using namespace runtime;

namespace {

/// Three milliseconds of PCIe 5.
constexpr int64_t clockBytes = int64_t{160} << 20;
constexpr int64_t probeBytes = int64_t{8} << 20;
constexpr int64_t shortBytes = int64_t{128} << 10;
constexpr int64_t rowColumns = 1024;

double remember(std::vector<double> &latest, double value) {
  constexpr size_t memory = 5;
  latest.push_back(value);
  if (latest.size() > memory)
    latest.erase(latest.begin());
  return median(latest);
}

} // namespace

PacedLink::PacedLink(harness::Backend &backend, const Cluster &cluster)
    : backend(backend), cluster(cluster), stream(static_cast<cudaStream_t>(backend.stream())),
      clock(*createCudaDevice(0), stream, clockBytes), pace{clock.host, clock.gpu, clockBytes},
      row(backend.allocate(2 * rowColumns * sizeof(uint16_t))), stopwatch(stream) {
  pace.linkBytesPerMicro = cluster.peerCopy.gigabytesPerSecond * cluster.linkScale * 1e3;
  pace.collectiveMicros = [this, cluster](plan::CollectiveKind kind, int64_t bytes) {
    return ncclMicros(cluster, kind, groupSize, static_cast<double>(bytes));
  };
  // The copy in front lets the host get ahead.
  stopwatch.leadWith([this] { clock.upload(probeBytes); });
  setHarsh(false);
  // The first samples also load the kernel.
  for (int sample = 0; sample < 8; ++sample)
    calibrate();
}

void PacedLink::setHarsh(bool isHarsh) {
  pace.copyMicros = isHarsh ? cluster.doubt.copyMicros : 0;
  pace.hopMicros = cluster.direct.hopMicros + (isHarsh ? cluster.doubt.hopMicros : 0);
}

MirroredRanks PacedLink::connect(const std::map<std::string, std::string> &plans, Span span) {
  MirroredRanks ranks;
  for (const auto &[strategy, path] : plans)
    ranks[strategy] = connect(loadRegion(path, callsPerLaunch, span));
  return ranks;
}

std::unique_ptr<MirroredRank> PacedLink::connect(plan::Plan plan) {
  return std::make_unique<MirroredRank>(backend,
                                        std::make_shared<const plan::Plan>(std::move(plan)),
                                        std::bind_front(&PacedLink::transportFor, this));
}

std::unique_ptr<Transport> PacedLink::transportFor(std::shared_ptr<Device> device,
                                                   const plan::Plan &plan) {
  groupSize = plan.tp;
  return std::make_unique<PacedTransport>(std::move(device), plan.tp, plan.sharedBytes, pace);
}

std::map<std::string, Measurement> PacedLink::run(Stopwatch &trials, int rounds) {
  accuracies.clear();
  return trials.run(rounds, [&] {
    accuracies.push_back(accuracy());
    calibrate();
  });
}

Json PacedLink::rates() const {
  return {{"link_gb_per_s", pace.linkBytesPerMicro * median(accuracies) / 1e3},
          {"clock_gb_per_s", pace.hostBytesPerMicro / 1e3},
          {"clock_overhead_us", pace.copyOverheadMicros}};
}

double PacedLink::betweenKernels(int64_t bytes, int repeats) {
  auto *const elements = static_cast<uint16_t *>(row.get());
  const auto enqueue = [&] {
    const RowRun one{.rows = 1};
    cuda::launchCopy({&one, 1}, {elements, rowColumns, rowColumns},
                     {elements + rowColumns, rowColumns, rowColumns}, stream);
    if (bytes > 0)
      clock.upload(bytes);
  };
  return stopwatch.sample(enqueue, repeats).micros;
}

void PacedLink::calibrate() {
  const double none = betweenKernels(0, 8);
  const double brief = betweenKernels(shortBytes, 8);
  const double rate = (probeBytes - shortBytes) / (betweenKernels(probeBytes, 2) - brief);
  pace.hostBytesPerMicro = remember(latestRates, rate);
  pace.copyOverheadMicros = remember(latestOverheads, brief - none - (shortBytes / rate));
}

double PacedLink::accuracy() {
  const double micros = betweenKernels(probeBytes, 2) - betweenKernels(shortBytes, 8);
  return (probeBytes - shortBytes) / micros / pace.hostBytesPerMicro;
}

} // namespace tpo::bench
