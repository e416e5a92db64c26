#include "tpo/Advisor/Search.h"

#include <gmock/gmock.h>

namespace tpo::advisor {
namespace {

using testing::ElementsAre;

constexpr double gibibyte = 1 << 30;

Job jobOf(const char *model, int64_t gpus, Recipe recipe, const char *stack = "megatron") {
  return {.model = loadModelSpec(model),
          .cluster = llvm::cantFail(loadCluster("h100-sxm")),
          .stack = loadStack(stack),
          .gpus = gpus,
          .sequenceTokens = 4096,
          .recipe = std::move(recipe)};
}

Estimate estimateOf(const Job &job) { return Estimator(job).estimate(job.recipe); }

double sent(const Estimate &estimate, Parallelism kind) {
  return estimate.traffic[kind].intraNodeBytes + estimate.traffic[kind].interNodeBytes;
}

TEST(StackTest, EveryBuiltinLoadsAndTakesTheOverlapMethodsFromItsBase) {
  for (const std::string &name : builtinStackNames())
    EXPECT_EQ(loadStack(name).costsOf(Method::Userbuffers).buffers, 12) << name;
}

TEST(StagesTest, TheEndsAreTheFirstToTakeALayerFewer) {
  Job job = jobOf("llama-3.1-405b", 8, {.pp = 4, .vpp = 2});
  EXPECT_THAT(layersByChunk(job, job.recipe), ElementsAre(15, 16, 16, 16, 16, 16, 16, 15));
  job.recipe = {.pp = 4, .firstStageLayers = 20, .lastStageLayers = 10};
  EXPECT_THAT(layersByChunk(job, job.recipe), ElementsAre(20, 48, 48, 10));
}

TEST(StagesTest, TheEmbeddingAndTheLossMayEachTakeALayersPlace) {
  Job job = jobOf("qwen3-235b-a22b", 32, {.pp = 32, .vpp = 3, .globalBatch = 32});
  std::vector<int64_t> expected(96, 1);
  expected.front() = expected.back() = 0;
  EXPECT_FALSE(whyUnsupported(job, job.recipe));
  EXPECT_EQ(layersByChunk(job, job.recipe), expected);
  job.recipe.countsEmbeddingAsLayer = job.recipe.countsLossAsLayer = true;
  EXPECT_EQ(layersByChunk(job, job.recipe), expected);
  EXPECT_THAT(layersByChunk(11, {.pp = 2, .vpp = 2, .countsEmbeddingAsLayer = true}),
              ElementsAre(2, 3, 3, 3));
  EXPECT_THAT(layersByChunk(13, {.pp = 4, .predictionLayers = 1}), ElementsAre(4, 4, 4, 1));
  job.recipe.vpp = 4;
  EXPECT_TRUE(whyUnsupported(job, job.recipe));
}

TEST(MemoryTest, EachShardingDividesWhatItShould) {
  Job job = jobOf("llama-3-8b", 8, {.globalBatch = 8, .sharding = Sharding::None});
  const auto parameters = static_cast<double>(countParameters(job.model));
  EXPECT_DOUBLE_EQ(estimateOf(job).memory.weightBytes, 2 * parameters);
  EXPECT_DOUBLE_EQ(estimateOf(job).memory.optimizerBytes, 12 * parameters);
  job.recipe.sharding = Sharding::Zero1;
  EXPECT_DOUBLE_EQ(estimateOf(job).memory.weightBytes, 2 * parameters);
  EXPECT_DOUBLE_EQ(estimateOf(job).memory.optimizerBytes, 12 * parameters / 8);
  job.recipe.sharding = Sharding::Fsdp;
  EXPECT_DOUBLE_EQ(estimateOf(job).memory.weightBytes, 2 * parameters / 8);
}

// Figure 1 of arXiv:2205.05198, which leaves out the layer that is running.
TEST(MemoryTest, ActivationsFollowThePublishedClosedForms) {
  Job job =
      jobOf("gpt3-175b", 64, {.tp = 8, .pp = 8, .vpp = 3, .globalBatch = 64}, "megatron-2022");
  job.sequenceTokens = 2048;
  job.stack.memory.workingSet = 0;
  job.recipe.isSequenceParallel = false;
  EXPECT_NEAR(estimateOf(job).memory.activationBytes / gibibyte, 66.84, 0.01);
  job.recipe.isSequenceParallel = true;
  job.recipe.recompute = Recompute::Selective;
  const double scores = 5.0 * 96 / 8 * 2048 * 2048;
  EXPECT_NEAR((estimateOf(job).memory.activationBytes - scores) / gibibyte, 12.35, 0.01);
}

TEST(TrafficTest, TpSendsEightShardsOfHiddenStatesForEachLayer) {
  const Job job = jobOf("llama-3-8b", 8, {.tp = 8, .globalBatch = 3}, "tpo");
  const double collective = 4096.0 * 4096 * 2 * 7 / 8;
  const Estimate estimate = estimateOf(job);
  EXPECT_DOUBLE_EQ(estimate.traffic[Parallelism::Tensor].intraNodeBytes,
                   3 * ((32 * 8) + 4) * collective);
  EXPECT_EQ(estimate.traffic[Parallelism::Tensor].interNodeBytes, 0);
  EXPECT_EQ(sent(estimate, Parallelism::Data), 0);
}

TEST(TrafficTest, WithTpFillingANodeAllOtherTrafficLeavesIt) {
  const Estimate estimate =
      estimateOf(jobOf("llama-3-8b", 64, {.tp = 8, .pp = 2, .cp = 2, .globalBatch = 8}));
  for (const Parallelism kind : {Parallelism::Context, Parallelism::Pipeline, Parallelism::Data}) {
    EXPECT_EQ(estimate.traffic[kind].intraNodeBytes, 0);
    EXPECT_GT(estimate.traffic[kind].interNodeBytes, 0);
  }
}

TEST(TrafficTest, OnlyFsdpSendsMoreWithAccumulation) {
  for (const auto &[sharding, factor] :
       {std::pair(Sharding::None, 1), std::pair(Sharding::Zero1, 1),
        std::pair(Sharding::Fsdp, 4)}) {
    Job job = jobOf("llama-3-8b", 8, {.globalBatch = 8, .sharding = sharding});
    const double once = sent(estimateOf(job), Parallelism::Data);
    job.recipe.globalBatch = 32;
    EXPECT_NEAR(sent(estimateOf(job), Parallelism::Data) / once, factor, 1e-9);
  }
}

TEST(TrafficTest, ExpertsGetEachTokenOnceForEachChoice) {
  const Job job = jobOf("mixtral-8x7b", 8, {.ep = 8, .globalBatch = 8});
  const double dispatch = 4096.0 * 2 * 4096 * 2 * 7 / 8;
  EXPECT_DOUBLE_EQ(sent(estimateOf(job), Parallelism::Expert), 32 * 4 * dispatch);
}

TEST(TimeTest, FullRecomputeRepeatsTheForwardAndItsCollectives) {
  Job job = jobOf("llama-3-70b", 8, {.tp = 8, .microBatch = 4, .globalBatch = 4}, "tpo");
  Estimator estimator(job);
  const TimeBreakdown plain = estimator.layerTime(job.recipe, 16384);
  job.recipe.recompute = Recompute::Full;
  const TimeBreakdown full = estimator.layerTime(job.recipe, 16384);
  EXPECT_NEAR(full.recomputeMicros / (plain.totalMicros() - plain.tensorCommMicros), 1.0 / 3, 0.03);
  EXPECT_NEAR(full.tensorCommMicros / plain.tensorCommMicros, 1.5, 0.01);
}

TEST(TimeTest, AttentionOfPackedDocumentsFollowsTheSquaresOfTheirLengths) {
  Job job = jobOf("llama-3-8b", 1, {});
  job.sequenceTokens = 32768;
  const double whole = estimateOf(job).time.attentionMicros;
  job.lengths = {24576, 4096, 4096};
  EXPECT_NEAR(estimateOf(job).time.attentionMicros / whole, (36.0 + 1 + 1) / 64, 0.01);
  job.packing = Packing::Padded;
  EXPECT_DOUBLE_EQ(estimateOf(job).time.attentionMicros, whole);
  EXPECT_DOUBLE_EQ(estimateOf(job).tokens, 32768.0 / 3);
}

// A layer with output norms is priced op by op, and one without them as a compiled plan.
TEST(TimeTest, BothWaysToPriceALayerAgree) {
  Job job = jobOf("llama-3-70b", 8, {.tp = 8}, "tpo");
  const TimeBreakdown compiled = Estimator(job).layerTime(job.recipe, 8192);
  job.model.hasOutputNorms = true;
  const TimeBreakdown byOps = Estimator(job).layerTime(job.recipe, 8192);
  EXPECT_NEAR(byOps.gemmMicros / compiled.gemmMicros, 1, 0.01);
  EXPECT_NEAR(byOps.tensorCommMicros / compiled.tensorCommMicros, 1, 0.01);
  EXPECT_NEAR(byOps.totalMicros() / compiled.totalMicros(), 1, 0.05);
}

TEST(TimeTest, WithoutSequenceParallelismOnlyNormsAndSumsTakeAllTokens) {
  Job job = jobOf("megatron-22b", 8, {.tp = 8}, "tpo");
  const double sharded = Estimator(job).layerTime(job.recipe, 8192).rowMicros;
  job.recipe.isSequenceParallel = false;
  const double whole = Estimator(job).layerTime(job.recipe, 8192).rowMicros;
  // Two norms move the hidden states twice each, and two sums three times. Gradients add 1.7 times.
  const double bytes = 10 * 2.7 * 8192 * 6144 * 2 * 7 / 8;
  const double rate = job.cluster.memoryGigabytesPerSecond * job.cluster.kernel.memoryEfficiency;
  EXPECT_NEAR(whole - sharded, bytes / rate / 1e3, 1);
}

TEST(TimeTest, AttentionPaysForAPaddedHead) {
  Job job = jobOf("llama-3-8b", 1, {});
  const double full = estimateOf(job).time.attentionMicros;
  job.model.headDim = 80;
  EXPECT_NEAR(estimateOf(job).time.attentionMicros / full, 80.0 / 128, 0.02);
  job.stack.headMultiple = 64;
  EXPECT_DOUBLE_EQ(estimateOf(job).time.attentionMicros, full);
}

TEST(OverlapTest, AMethodThatSkipsTheBackwardsSumsLeavesThemExposed) {
  Job job = jobOf("llama-3-70b", 8, {.tp = 8}, "tpo");
  const double serial = Estimator(job).layerTime(job.recipe, 65536).tensorCommMicros;
  job.recipe.overlap = Overlap::AsyncTp;
  MethodCosts &costs = job.stack.methods[static_cast<int>(Method::AsyncTp)];
  costs = {.hidesBackwardSums = false};
  const double skipping = Estimator(job).layerTime(job.recipe, 65536).tensorCommMicros;
  costs = {};
  const double hiding = Estimator(job).layerTime(job.recipe, 65536).tensorCommMicros;
  EXPECT_GE(skipping, serial / 4);
  EXPECT_LT(hiding, skipping - (serial / 8));
  costs = {.backgroundCost = 1};
  EXPECT_GE(Estimator(job).layerTime(job.recipe, 65536).tensorCommMicros, 0.999 * serial);
}

TEST(OverlapTest, WhereTheHostSetsThePaceTpoNeitherGainsNorLoses) {
  Job job = jobOf("qwen3-32b", 8, {.tp = 8});
  Estimator estimator(job);
  const TimeBreakdown off = estimator.layerTime(job.recipe, 2048);
  ASSERT_GT(off.hostMicros, 0);
  job.recipe.overlap = Overlap::Tpo;
  EXPECT_NEAR(estimator.layerTime(job.recipe, 2048).totalMicros(), off.totalMicros(), 1e-6);
}

TEST(TimelineTest, LastsAsLongAsTheLayer) {
  for (const char *model : {"qwen3-32b", "mixtral-8x7b", "nemotron-3-nano"})
    for (const Overlap overlap : {Overlap::Off, Overlap::Userbuffers, Overlap::Tpo}) {
      const Job job = jobOf(model, 8, {.tp = 4, .recompute = Recompute::Full, .overlap = overlap});
      Estimator estimator(job);
      const LayerTimeline timeline = estimator.timeline(job.recipe);
      const double micros = estimator.layerTime(job.recipe, 4096).totalMicros();
      EXPECT_NEAR(timeline.micros, micros, 1e-6) << model;
      EXPECT_NEAR(std::ranges::max(timeline.spans, {}, &TimelineSpan::endMicros).endMicros, micros,
                  1e-6);
    }
}

TEST(LinkTest, AFasterLinkIsNeverSlower) {
  const std::pair<const char *, Recipe> jobs[] = {
      {"llama-3-8b",
       {.globalBatch = 32, .sharding = Sharding::None, .overlapsDataParallel = false}},
      {"llama-3-70b", {.tp = 16, .globalBatch = 32, .sharding = Sharding::Fsdp}},
      {"qwen3-30b-a3b", {.pp = 2, .cp = 2, .ep = 16, .globalBatch = 32}}};
  for (const auto &[model, recipe] : jobs) {
    Job job = jobOf(model, 32, recipe);
    job.cluster.topology.nics.lineGigabytesPerSecond = 12.5;
    double micros = HUGE_VAL;
    for (int step = 0; step < 40; ++step) {
      job.cluster.topology.nics.lineGigabytesPerSecond *= 1.1;
      const double faster = estimateOf(job).stepMicros();
      EXPECT_LE(faster, micros * (1 + 1e-9)) << model << " at step " << step;
      micros = faster;
    }
  }
}

TEST(LinkTest, NorIsItUnderTposOwnSchedules) {
  for (const int64_t tp : {8, 16}) {
    Job job =
        jobOf("llama-3-70b", 32, {.tp = tp, .pp = 2, .globalBatch = 32, .overlap = Overlap::Tpo});
    // Within a node the links are scaled, and across nodes the NICs.
    double &rate =
        tp == 8 ? job.cluster.linkScale : job.cluster.topology.nics.lineGigabytesPerSecond;
    rate /= 4;
    const double slowest = estimateOf(job).stepMicros();
    double micros = slowest;
    for (int step = 0; step < 40; ++step) {
      rate *= 1.1;
      const double faster = estimateOf(job).stepMicros();
      EXPECT_LE(faster, micros * (1 + 1e-9)) << "tp " << tp << " at step " << step;
      micros = faster;
    }
    EXPECT_LT(micros, 0.9 * slowest);
  }
}

TEST(SearchTest, TheBoundSparesNoLayoutThatBelongsInTheList) {
  for (const Overlap overlap : {Overlap::Off, Overlap::Userbuffers}) {
    const Job job = jobOf("llama-3-8b", 16, {.globalBatch = 32, .overlap = overlap});
    Estimator estimator(job);
    const SearchResult few = search(estimator, {}, 5);
    const SearchResult all = search(estimator, {}, 1 << 20);
    ASSERT_EQ(few.layouts.size(), 5U);
    for (size_t place = 0; place < few.layouts.size(); ++place)
      EXPECT_EQ(few.layouts[place].estimate.stepMicros(), all.layouts[place].estimate.stepMicros());
  }
}

} // namespace
} // namespace tpo::advisor
