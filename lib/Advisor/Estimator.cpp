// Composes a step from its layers, its pipeline and its data-parallel update.
#include "Advisor/Costs/Pipeline.h"
#include "DataParallel.h"
#include "Memory.h"

#include "llvm/ADT/STLExtras.h"

namespace tpo::advisor {
namespace {

using Piece = CompiledModel::Piece;

class Step {
public:
  Step(LayerCosts &costs, const Recipe &recipe, TpTime tpTime)
      : job(costs.job), recipe(recipe), stages(costs, recipe), stageCosts(recipe.pp),
        microBatches(microBatchCount(job, recipe)) {
    llvm::SmallVector<PassCosts, 4> layerCosts;
    llvm::SmallVector<PassCosts, 4> sparedCosts;
    const int64_t tokens = microBatchTokens(job, recipe);
    for (const LayerSpec &kind : costs.kinds) {
      layerCosts.push_back(costs.ofLayer(kind, recipe, tokens, tpTime));
      sparedCosts.push_back(recipe.recomputedLayers
                                ? costs.ofLayer(kind, withoutRecompute(recipe), tokens, tpTime)
                                : PassCosts());
    }
    const std::vector<double> offloaded =
        recipe.offloadsActivations() ? offloadedBytesByChunk(costs, recipe) : std::vector<double>();
    for (const auto &[index, chunk] : llvm::enumerate(stages.chunks)) {
      PassCosts sum;
      for (const auto &[count, spared, layer, sparedLayer] :
           llvm::zip_equal(chunk.all, chunk.spared, layerCosts, sparedCosts)) {
        sum.add(layer, count - spared);
        if (spared > 0)
          sum.add(sparedLayer, spared);
      }
      if (!offloaded.empty())
        waitForOffload(offloaded[index], sum);
      if (index == 0)
        sum.add(costs.ofEnd(Piece::Embedding, recipe, tpTime));
      if (index + 1 == stages.chunks.size())
        addHeads(costs, tpTime, sum);
      if (job.mode == Mode::Train && reshardsWeights(recipe))
        addResharding(job, recipe, stages.stages.front(), sum);
      chunks.push_back({sum.forward.totalMicros(), sum.backward.totalMicros()});
      chunksLessTp.push_back({chunks.back().forward - sum.forward.tensorCommMicros,
                              chunks.back().backward - sum.backward.tensorCommMicros});
      stageCosts[index % stageCosts.size()].add(sum);
    }
  }

  /// If no stage ever waited, and all had the same work.
  [[nodiscard]] double evenMicros(bool hidesExperts) const {
    double micros = 0;
    for (const PassCosts &stage : stageCosts)
      micros +=
          stage.micros() -
          (hidesExperts ? stage.forward.expertCommMicros + stage.backward.expertCommMicros : 0);
    return micros * microBatches / recipe.pp;
  }

  /// Fills in the time and the traffic.
  [[nodiscard]] Estimate play() const {
    Estimate estimate;
    const PassCosts &busiest = *std::ranges::max_element(stageCosts, {}, &PassCosts::micros);
    estimate.time.add(busiest.forward, microBatches);
    estimate.time.add(busiest.backward, microBatches);
    for (const PassCosts &stage : stageCosts)
      estimate.traffic.add(stage.traffic, static_cast<double>(microBatches) / recipe.pp);
    if (recipe.pp > 1)
      addPipeline(estimate);
    if (job.mode == Mode::Train)
      addUpdate(estimate);
    return estimate;
  }

private:
  /// Copy engines move the bytes beside the layers' kernels, which wait only if they end sooner.
  void waitForOffload(double bytes, PassCosts &layers) const {
    const double micros = network::microsToMove(bytes, job.cluster.training.hostGigabytesPerSecond);
    for (TimeBreakdown *pass : {&layers.forward, &layers.backward})
      pass->hostMicros += std::max(0.0, micros - pass->totalMicros());
  }

  /// Each multi-token prediction layer looks up the next tokens, and has a loss of its own.
  void addHeads(LayerCosts &costs, TpTime tpTime, PassCosts &sum) const {
    sum.add(costs.ofEnd(Piece::Head, recipe, tpTime), 1 + recipe.predictionLayers);
    if (recipe.predictionLayers == 0)
      return;
    sum.add(costs.ofEnd(Piece::Embedding, recipe, tpTime), recipe.predictionLayers);
    sum.add(costs.ofPredictionInput(recipe), recipe.predictionLayers);
  }

  [[nodiscard]] double pipelineMicros(const std::vector<ChunkMicros> &work,
                                      double sendMicros) const {
    if (job.mode == Mode::Train) {
      const bool overlapsSends =
          recipe.overlapsPipeline && (recipe.vpp > 1 || job.stack.overlapsPlainPipeline);
      return Pipeline{scheduleOf(recipe), work, sendMicros, overlapsSends}.micros(microBatches);
    }
    // The first micro-batch passes every stage, and the others follow at the slowest one's pace.
    double firstMicros = -sendMicros;
    double paceMicros = sendMicros;
    for (const ChunkMicros &chunk : work) {
      firstMicros += chunk.forward + sendMicros;
      paceMicros = std::max(paceMicros, chunk.forward);
    }
    return firstMicros + (static_cast<double>(microBatches - 1) * paceMicros);
  }

  void addPipeline(Estimate &estimate) const {
    // Without sequence parallelism too, each TP rank sends only its part of the hidden states.
    const TransferCost send =
        pipelineGroup(job, recipe)
            .price(network::Op::SendRecv,
                   elementBytes * microBatchTokens(job, recipe) * job.model.hiddenSize / recipe.tp);
    const auto boundaries = static_cast<double>(chunks.size() - 1);
    const bool isTraining = job.mode == Mode::Train;
    estimate.traffic.add(Parallelism::Pipeline, send.traffic,
                         (isTraining ? 2 : 1) * boundaries * microBatches / recipe.pp);

    TimeBreakdown &time = estimate.time;
    const double micros = pipelineMicros(chunks, send.micros);
    time.pipelineMicros = std::max(0.0, micros - time.totalMicros());
    if (recipe.tp == 1)
      return;
    // A stage also waits while the others are in their TP collectives.
    const double tpMicros = micros - pipelineMicros(chunksLessTp, send.micros);
    const double inBubble = std::clamp(tpMicros - time.tensorCommMicros, 0.0, time.pipelineMicros);
    time.tensorCommMicros += inBubble;
    time.pipelineMicros -= inBubble;
  }

  void addUpdate(Estimate &estimate) const {
    TimeBreakdown slowest;
    for (const auto &[stage, costs] : llvm::zip_equal(stages.stages, stageCosts)) {
      const UpdateCost update = priceUpdate(job, recipe, stage, costs);
      estimate.traffic.add(update.traffic, 1.0 / recipe.pp);
      if (update.time.totalMicros() > slowest.totalMicros())
        slowest = update.time;
    }
    estimate.time.add(slowest);

    if (recipe.pp == 1 || recipe.lora ||
        (!job.model.tiesEmbeddings && recipe.predictionLayers == 0))
      return;
    // The first and the last stage sum the gradients of their copies of the table.
    const RankGroup ends(job, 2, job.gpus > job.cluster.topology.gpusPerNode ? job.gpus : 1);
    const TransferCost sum =
        ends.price(network::Op::AllReduce, stages.tableParameters * gradientBytesOf(recipe));
    estimate.time.pipelineMicros += sum.micros;
    estimate.traffic.add(Parallelism::Pipeline, sum.traffic, 2.0 / recipe.pp);
  }

  const Job &job;
  const Recipe &recipe;
  Stages stages;
  /// For one micro-batch.
  std::vector<ChunkMicros> chunks;
  std::vector<ChunkMicros> chunksLessTp;
  std::vector<PassCosts> stageCosts;
  int64_t microBatches;
};

TimeBreakdown bothPasses(PassCosts costs) {
  costs.forward.add(costs.backward);
  return costs.forward;
}

} // namespace

Estimator::Estimator(const Job &job) : job(job), layers(std::make_unique<LayerCosts>(job)) {}

Estimator::~Estimator() = default;

Estimate Estimator::estimate(const Recipe &recipe) {
  Estimate estimate = Step(*layers, recipe, TpTime::Counted).play();
  estimate.memory = memory(recipe);
  estimate.fits = fits(estimate.memory);
  estimate.tokens = layers->realTokenShare * recipe.globalBatch *
                    (job.mode == Mode::Decode ? 1 : job.sequenceTokens);
  return estimate;
}

TimeBreakdown Estimator::timeWithFreeTp(const Recipe &recipe) {
  return Step(*layers, recipe, TpTime::Free).play().time;
}

double Estimator::leastMicros(const Recipe &recipe) {
  return Step(*layers, recipe, job.recipe.overlap == Overlap::Off ? TpTime::Counted : TpTime::Free)
      .evenMicros(job.recipe.overlapsExperts);
}

MemoryBreakdown Estimator::memory(const Recipe &recipe) { return peakMemory(*layers, recipe); }

bool Estimator::fits(const MemoryBreakdown &memory) const {
  return neededBytes(job, memory) <= static_cast<double>(job.cluster.memoryBytes);
}

TimeBreakdown Estimator::layerTime(const Recipe &recipe, int64_t tokens) {
  return bothPasses(layers->ofLayer(layers->kinds.front(), recipe, tokens, TpTime::Counted));
}

double Estimator::layerMicrosWithFreeTp(const Recipe &recipe, int64_t tokens) {
  return layers->ofLayer(layers->kinds.front(), recipe, tokens, TpTime::Free).micros();
}

LayerTimeline Estimator::timeline(const Recipe &recipe) {
  return layers->timeline(layers->kinds.front(), recipe);
}

} // namespace tpo::advisor
