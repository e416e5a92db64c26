#include "tpo/Profiling/Fit.h"

#include "tpo/Profiling/Algorithms.h"
#include "tpo/Profiling/ProfileText.h"
#include "tpo/Reports/ProfileReport.h"

#include <gmock/gmock.h>
#include <random>

namespace tpo::profile {
namespace {

using testing::HasSubstr;

Cluster h100() { return llvm::cantFail(loadCluster("h100-sxm")); }

/// What a GPU that behaves just like `truth` would show.
Measurements simulate(const Cluster &truth) {
  Measurements measured{
      .gpu = {"A GPU", truth.multiprocessors, truth.memoryBytes, truth.memoryGigabytesPerSecond},
      .signals = {{1, 2.5, 1}, {7, 5.5, 3}},
      .waits = {{1, 1.25, 1}, {7, 2.75, 1}},
      .sends = {{1, 4, 3}, {7, 9, 9}},
      .eventMicros = 3,
      .eventHostMicros = 1};
  for (const int64_t rows : {64, 256, 1024, 3333, 8192})
    for (const auto &[columns, depth] : {std::pair{1280, 5120}, {5120, 1024}, {7168, 8192}}) {
      GemmSample &sample = measured.gemms.emplace_back(GemmSample{rows, columns, depth, 0, 9});
      sample.micros = predictGemm(truth, sample);
    }
  for (const GemmSample &shape : {GemmSample{2048, 6400, 5120, 0, 4}, {8192, 7168, 8192, 0, 4}}) {
    measured.fusedGemms.emplace_back(shape).micros = predictFusedGemm(truth, shape);
    measured.multiGemms.emplace_back(shape).micros = predictMultiGemm(truth, shape);
  }
  for (const double bytes : {1e6, 1e7, 1e8})
    measured.rowKernels.push_back({bytes, predictRowKernel(truth, {bytes}), 5});
  return measured;
}

/// Through the YAML text, as the compiler gets it.
Cluster profileOf(const Measurements &measured) {
  const Cluster base = h100();
  return llvm::cantFail(
      parseCluster(profileText(base, fitCluster(base, measured), measured), "mine.yaml"));
}

Cluster slowerGpu(double teraflops) {
  Cluster truth = h100();
  truth.multiprocessors = 114;
  truth.memoryGigabytesPerSecond = 2000;
  truth.gemm.teraflops = teraflops;
  truth.gemm.launchMicros = 6;
  truth.gemm.waveMicros = 2.5;
  truth.kernel = {0.7, 4};
  return truth;
}

TEST(Fit, RecoversAGpuThatIsFarFromItsBase) {
  for (const double teraflops : {120, 560, 1600}) {
    const Cluster fitted = profileOf(simulate(slowerGpu(teraflops)));
    EXPECT_EQ(fitted.multiprocessors, 114);
    EXPECT_NEAR(fitted.gemm.teraflops, teraflops, 0.005 * teraflops);
    EXPECT_NEAR(fitted.gemm.launchMicros, 6, 0.1);
    EXPECT_NEAR(fitted.gemm.waveMicros, 2.5, 0.1);
    EXPECT_DOUBLE_EQ(fitted.kernel.memoryEfficiency, 0.7);
    EXPECT_DOUBLE_EQ(fitted.kernel.launchMicros, 4);
  }
}

TEST(Fit, BearsNoise) {
  Measurements measured = simulate(slowerGpu(560));
  std::mt19937 random(1);
  for (GemmSample &sample : measured.gemms)
    sample.micros *= std::uniform_real_distribution(0.95, 1.05)(random);
  EXPECT_NEAR(profileOf(measured).gemm.teraflops, 560, 28);
}

TEST(Fit, ExplainsTimesFromARealH100) {
  Measurements measured = simulate(h100());
  measured.gemms = {{64, 5120, 1024, 8.0},      {64, 7168, 8192, 44.0},
                    {256, 6400, 5120, 30.4},    {1024, 5120, 1024, 20.4},
                    {1024, 7168, 8192, 164.7},  {2048, 1280, 5120, 36.5},
                    {4096, 5120, 3200, 175.4},  {5003, 1280, 8192, 138.6},
                    {16384, 5120, 1024, 236.9}, {16384, 7168, 8192, 2393.0}};
  measured.rowKernels = {{19.7e6, 9.3}, {57.7e6, 25.8}, {83.9e6, 33.1}, {314.6e6, 107.0}};
  const Cluster fitted = profileOf(measured);
  for (const GemmSample &sample : measured.gemms)
    EXPECT_NEAR(predictGemm(fitted, sample) / sample.micros, 1, 0.08) << sample.micros;
  // One line serves all four kernels, and the reduce is the slowest of them.
  for (const SizedSample &sample : measured.rowKernels)
    EXPECT_NEAR(predictRowKernel(fitted, sample) / sample.micros, 1, 0.12) << sample.micros;
}

TEST(Fit, RecoversTheFusedKernelsRates) {
  Cluster truth = slowerGpu(560);
  truth.fused.teraflops = 500;
  truth.fused.multiGemmTeraflops = 430;
  const Cluster fitted = profileOf(simulate(truth));
  EXPECT_NEAR(fitted.fused.teraflops, 500, 1);
  EXPECT_NEAR(fitted.fused.multiGemmTeraflops, 430, 1);
  EXPECT_EQ(fitted.fused.hostMicros, 4);
}

TEST(Fit, WholeMlpsSetTheRateOfAllButMultiGemmKernels) {
  const Cluster hot = slowerGpu(500);
  Measurements measured = simulate(hot);
  GemmSample &mlp = measured.mlps.emplace_back(GemmSample{4096, 6400, 5120});
  mlp.micros = predictMlp(slowerGpu(550), mlp);
  const Cluster fitted = profileOf(measured);
  EXPECT_NEAR(fitted.gemm.teraflops, 550, 3);
  EXPECT_NEAR(fitted.fused.teraflops, 1.1 * hot.fused.teraflops, 6);
  EXPECT_NEAR(fitted.fused.multiGemmTeraflops, hot.fused.multiGemmTeraflops, 2);
}

TEST(Fit, TakesTheFusedKernelAwayFromAGpuThatLacksIt) {
  Measurements measured = simulate(h100());
  measured.fusedGemms.clear();
  measured.multiGemms.clear();
  EXPECT_FALSE(profileOf(measured).fused.isAvailable);
}

TEST(Algorithms, OneIsKeptOnlyIfItWinsAcrossItsRange) {
  Measurements measured = simulate(h100());
  const plan::GemmChoice range{plan::GemmKind::WeightGrad, 5120, 6400, 513, 1024};
  measured.algorithms = {
      {range, {100, 200}, {{"66.1", {90, 180}}, {"66.2", {95, 190}}, {"66.3", {60, 210}}}},
      {range, {100, 200}, {{"66.1", {99, 197}}}},
      {range}};
  const std::vector<TimedGemmChoice> choices = profileOf(measured).gemm.choices;
  ASSERT_EQ(choices.size(), 1U);
  EXPECT_EQ(choices[0].choice,
            (plan::GemmChoice{plan::GemmKind::WeightGrad, 5120, 6400, 513, 1024, "66.1"}));
  EXPECT_DOUBLE_EQ(choices[0].timeShare, 0.9);
}

TEST(Algorithms, RangesCoverEveryRowCountOnce) {
  int64_t covered = 0;
  for (const plan::GemmChoice &range : rangesOf({.mostRows = 5003})) {
    EXPECT_EQ(range.leastRows, std::exchange(covered, range.mostRows) + 1);
    EXPECT_THAT(trialRowsOf(range), testing::Each(testing::AllOf(testing::Ge(range.leastRows),
                                                                 testing::Le(range.mostRows))));
  }
  EXPECT_EQ(covered, 5003);
}

TEST(Fit, SplitsBatchesIntoAFixedCostAndOneForEachPeer) {
  const Cluster fitted = profileOf(simulate(h100()));
  EXPECT_DOUBLE_EQ(fitted.sync.signalMicros, 2);
  EXPECT_DOUBLE_EQ(fitted.sync.signalPerPeerMicros, 0.5);
  EXPECT_DOUBLE_EQ(fitted.sync.waitFor(7), 2.75);
  EXPECT_DOUBLE_EQ(fitted.host.sendMicros, 2);
  EXPECT_DOUBLE_EQ(fitted.host.perCopyMicros, 1);
  EXPECT_DOUBLE_EQ(fitted.host.gemmMicros, 9);
  EXPECT_DOUBLE_EQ(fitted.host.collectiveMicros, 15);
}

TEST(Fit, WritesNoFigureThatAProfileRefuses) {
  Measurements measured = simulate(h100());
  measured.gpu.memoryGigabytesPerSecond = 100;
  measured.signals = {{1, 3, 1}, {7, 2, 1}};
  measured.waits = {{1, 0, 1}, {7, 9, 1}};
  measured.eventMicros = -0.2;
  const Cluster fitted = profileOf(measured);
  EXPECT_EQ(fitted.kernel.memoryEfficiency, 1);
  EXPECT_EQ(fitted.sync.signalPerPeerMicros, 0);
  EXPECT_EQ(fitted.sync.waitMicros, 0);
  EXPECT_EQ(fitted.sync.eventMicros, 0);
}

TEST(Fit, DropsTheCurvesOfAnotherLink) {
  for (const double rate : {25, 330}) {
    Measurements measured = simulate(h100());
    for (const double bytes : {1e5, 1e8})
      measured.peerCopies.push_back({bytes, 8 + (bytes / rate / 1e3)});
    const Cluster fitted = profileOf(measured);
    EXPECT_DOUBLE_EQ(fitted.peerCopy.gigabytesPerSecond, rate);
    EXPECT_DOUBLE_EQ(fitted.peerCopy.latencyMicros + fitted.peerCopy.perCopyMicros, 8);
    EXPECT_EQ(profileText(h100(), fitted, measured).ends_with("collectives: {}\n"), rate == 25);
  }
}

TEST(ProfileReport, SaysThatOneGpuKeepsTheLinkOfTheBase) {
  const Measurements measured = simulate(slowerGpu(560));
  const Cluster base = h100();
  const Cluster fitted = profileOf(measured);
  EXPECT_EQ(fitted.peerCopy.gigabytesPerSecond, base.peerCopy.gigabytesPerSecond);
  std::ostringstream text;
  Report{measured, base, fitted}.printText(text);
  EXPECT_THAT(text.str(), HasSubstr("Wrote mine.yaml, on the base h100-sxm."));
  EXPECT_THAT(text.str(), testing::ContainsRegex("GEMMs of 8192 rows +3 .* 0.0% "));
  EXPECT_THAT(text.str(), HasSubstr("The link was not measured"));
}

TEST(ProfileBase, FollowsTheNameOfTheGpu) {
  EXPECT_EQ(builtinProfileFor("NVIDIA H100 80GB HBM3"), "h100-sxm");
  EXPECT_EQ(builtinProfileFor("NVIDIA H200"), "h200");
  EXPECT_EQ(builtinProfileFor("NVIDIA H20-3e"), "h20");
  EXPECT_EQ(builtinProfileFor("Tesla T4"), "");
}

} // namespace
} // namespace tpo::profile
