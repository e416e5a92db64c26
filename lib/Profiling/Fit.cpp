#include "tpo/Profiling/Fit.h"

#include "tpo/Profiling/Algorithms.h"
#include "tpo/Simulator/FusedCost.h"
#include "tpo/Simulator/MultiGemmCost.h"

#include <algorithm>
#include <array>
#include <cmath>

namespace tpo::profile {
namespace {

/// The base's collective curves describe another link if the measured one is off by this factor.
constexpr double otherLinkFactor = 1.5;

struct Line {
  double intercept = 0;
  double slope = 0;
};

/// The line with the least squared relative error, and no negative term. Sizes must differ.
Line fitLine(const std::vector<SizedSample> &samples, double SizedSample::*time) {
  double sumW = 0;
  double sumX = 0;
  double sumY = 0;
  double sumXX = 0;
  double sumXY = 0;
  for (const SizedSample &sample : samples) {
    // A wait that is already over can be too quick for the clock.
    const double micros = std::max(sample.*time, 1e-3);
    const double weight = 1 / (micros * micros);
    sumW += weight;
    sumX += weight * sample.size;
    sumY += weight * micros;
    sumXX += weight * sample.size * sample.size;
    sumXY += weight * sample.size * micros;
  }
  const double slope =
      std::max(0.0, ((sumW * sumXY) - (sumX * sumY)) / ((sumW * sumXX) - (sumX * sumX)));
  const double intercept = (sumY - (slope * sumX)) / sumW;
  return intercept < 0 ? Line{0, sumXY / sumXX} : Line{intercept, slope};
}

template <typename Sample>
double medianHostMicros(std::vector<Sample> samples) {
  std::ranges::sort(samples, {}, &Sample::hostMicros);
  return (samples[(samples.size() - 1) / 2].hostMicros + samples[samples.size() / 2].hostMicros) /
         2;
}

/// Whole waves make the error a staircase, which has no useful gradient. So this searches a grid
/// that moves to its best point, and shrinks when that is its center.
void fitGemms(Cluster &cluster, const std::vector<GemmSample> &samples) {
  constexpr int maxMoves = 200;
  constexpr double finestReach = 1e-3;
  constexpr std::array offsets{0.0, -0.5, 0.5, -1.0, 1.0};
  const auto error = [&] {
    double sum = 0;
    for (const GemmSample &sample : samples)
      sum += std::pow(std::log(predictGemm(cluster, sample) / sample.micros), 2);
    return sum;
  };

  GemmCosts &costs = cluster.gemm;
  costs.teraflops = 0;
  for (const GemmSample &sample : samples)
    costs.teraflops = std::max(costs.teraflops,
                               2e-6 * sample.rows * sample.columns * sample.depth / sample.micros);
  GemmCosts best = costs;
  double leastError = error();
  double reach = 1;
  for (int move = 0; move < maxMoves && reach > finestReach; ++move) {
    const double centerError = leastError;
    const GemmCosts center = best;
    for (const double rate : offsets)
      for (const double launch : offsets)
        for (const double wave : offsets) {
          costs.teraflops = center.teraflops * std::pow(1.2, rate * reach);
          costs.launchMicros = std::max(0.0, center.launchMicros + (6 * launch * reach));
          costs.waveMicros = std::max(0.0, center.waveMicros + (3 * wave * reach));
          if (const double found = error(); found < leastError) {
            leastError = found;
            best = costs;
          }
        }
    if (leastError == centerError)
      reach /= 2;
  }
  costs = best;
}

/// Sets `teraflops`, a figure of `cluster`, so that the predictions are right in the mean.
void fitRate(Cluster &cluster, double &teraflops, const std::vector<GemmSample> &samples,
             double (*predict)(const Cluster &, const GemmSample &)) {
  // The rate governs most of each time, so every round leaves a small part of the error.
  constexpr int rounds = 12;
  // Where memory governs instead, no rate is enough.
  const double limit = 4 * teraflops;
  for (int round = 0; round < rounds; ++round) {
    double excess = 1;
    for (const GemmSample &sample : samples)
      excess *= std::pow(predict(cluster, sample) / sample.micros, 1.0 / samples.size());
    teraflops = std::min(teraflops * excess, limit);
  }
}

void fitFused(Cluster &cluster, const Measurements &measured) {
  FusedCosts &fused = cluster.fused;
  fused.isAvailable &= !measured.fusedGemms.empty();
  if (!fused.isAvailable)
    return;
  fused.teraflops = cluster.gemm.teraflops;
  fitRate(cluster, fused.teraflops, measured.fusedGemms, predictFusedGemm);
  fused.multiGemmTeraflops = fused.teraflops;
  fitRate(cluster, fused.multiGemmTeraflops, measured.multiGemms, predictMultiGemm);
  fused.hostMicros = medianHostMicros(measured.fusedGemms);
}

/// A GEMM that is timed over and over draws more power, and so runs slower, than one between row
/// kernels. A multi-GEMM kernel gets no such rest.
void fitClock(Cluster &cluster, const std::vector<GemmSample> &mlps) {
  const double alone = cluster.gemm.teraflops;
  fitRate(cluster, cluster.gemm.teraflops, mlps, predictMlp);
  cluster.fused.teraflops *= cluster.gemm.teraflops / alone;
}

void fitRowKernels(Cluster &cluster, const std::vector<SizedSample> &samples) {
  const Line line = fitLine(samples, &SizedSample::micros);
  cluster.kernel.launchMicros = line.intercept;
  cluster.kernel.memoryEfficiency =
      std::min(1.0, 1e-3 / line.slope / cluster.memoryGigabytesPerSecond);
}

void fitOrdering(Cluster &cluster, const Measurements &measured) {
  const Line signal = fitLine(measured.signals, &SizedSample::micros);
  const Line wait = fitLine(measured.waits, &SizedSample::micros);
  cluster.sync.eventMicros = std::max(0.0, measured.eventMicros);
  cluster.sync.signalMicros = signal.intercept;
  cluster.sync.signalPerPeerMicros = signal.slope;
  cluster.sync.waitMicros = wait.intercept;
  cluster.sync.waitPerPeerMicros = wait.slope;
}

void fitHost(Cluster &cluster, const Measurements &measured) {
  HostCosts &host = cluster.host;
  const Line send = fitLine(measured.sends, &SizedSample::hostMicros);
  host.gemmMicros = medianHostMicros(measured.gemms);
  host.kernelMicros = medianHostMicros(measured.rowKernels);
  host.eventRecordMicros = host.eventWaitMicros = measured.eventHostMicros / 2;
  host.sendMicros = send.intercept;
  host.perCopyMicros = send.slope;
  host.signalMicros = medianHostMicros(measured.signals);
  host.waitMicros = medianHostMicros(measured.waits);
  // Two barriers, and a batch of copies to the rest of the node.
  host.collectiveMicros =
      (2 * (host.signalMicros + host.waitMicros)) + host.sendMicros +
      (static_cast<double>(cluster.topology.gpusPerNode - 1) * host.perCopyMicros);
}

void fitLink(Cluster &cluster, const std::vector<SizedSample> &samples) {
  const Line line = fitLine(samples, &SizedSample::micros);
  PeerCopyCosts &link = cluster.peerCopy;
  const double rate = 1e-3 / line.slope;
  if (std::max(rate / link.gigabytesPerSecond, link.gigabytesPerSecond / rate) > otherLinkFactor)
    cluster.topology.curves.clear();
  link.gigabytesPerSecond = rate;
  link.latencyMicros = std::max(0.0, line.intercept - link.perCopyMicros);
}

} // namespace

Cluster fitCluster(const Cluster &base, const Measurements &measured) {
  Cluster cluster = base;
  cluster.multiprocessors = measured.gpu.multiprocessors;
  cluster.memoryBytes = measured.gpu.memoryBytes;
  if (measured.gpu.memoryGigabytesPerSecond > 0)
    cluster.memoryGigabytesPerSecond = measured.gpu.memoryGigabytesPerSecond;
  // The smallest GEMMs are bound by memory, so the row kernels come first.
  fitRowKernels(cluster, measured.rowKernels);
  fitGemms(cluster, measured.gemms);
  cluster.gemm.choices = chooseAlgorithms(measured.algorithms);
  fitFused(cluster, measured);
  fitClock(cluster, measured.mlps);
  fitOrdering(cluster, measured);
  fitHost(cluster, measured);
  if (!measured.peerCopies.empty())
    fitLink(cluster, measured.peerCopies);
  return cluster;
}

double predictGemm(const Cluster &cluster, const GemmSample &sample) {
  return gemmMicros(cluster, plan::DType::BF16, sample.rows, sample.columns, sample.depth);
}

double predictFusedGemm(const Cluster &cluster, const GemmSample &sample) {
  return fusedGemmMicros(cluster, sample.rows, sample.columns, sample.depth);
}

double predictMlp(const Cluster &cluster, const GemmSample &sample) {
  const int64_t inner = sample.columns / 2;
  const double gateBytes = 3.0 * sample.rows * inner * plan::byteSize(plan::DType::BF16);
  return predictGemm(cluster, sample) + predictRowKernel(cluster, {gateBytes}) +
         predictGemm(cluster, {sample.rows, sample.depth, inner});
}

double predictMultiGemm(const Cluster &cluster, const GemmSample &sample) {
  const int64_t pairs = pairsOfMultiGemm(cluster, 0);
  TilePool pool(pairs, cluster.fused.launchMicros);
  std::array<double, multiGemmBlocks> endAt{};
  for (const auto &[columns, depth] :
       {std::pair(sample.columns, sample.depth), std::pair(sample.depth, sample.columns / 2)})
    for (double &block : endAt)
      block = pool.run(stageOf(cluster, plan::DType::BF16,
                               {sample.rows / multiGemmBlocks, columns, depth}, pairs),
                       block);
  return std::ranges::max(endAt);
}

double predictRowKernel(const Cluster &cluster, const SizedSample &sample) {
  return cluster.kernel.launchMicros +
         (sample.size / (cluster.memoryGigabytesPerSecond * cluster.kernel.memoryEfficiency * 1e3));
}

double predictPeerCopy(const Cluster &cluster, const SizedSample &sample) {
  const PeerCopyCosts &link = cluster.peerCopy;
  return link.latencyMicros + link.perCopyMicros + (sample.size / (link.gigabytesPerSecond * 1e3));
}

} // namespace tpo::profile
