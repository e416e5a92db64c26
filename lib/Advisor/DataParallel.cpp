#include "DataParallel.h"

#include "Advisor/Costs/Pipeline.h"
#include "tpo/Simulator/StepCost.h"

#include <cmath>
#include <numeric>

namespace tpo::advisor {
namespace {

/// Megatron's buckets: this many parameters, or if that is more, so many for each rank.
constexpr double bucketParameters = 4e7;
constexpr double bucketParametersPerRank = 1e6;

/// One operation on some of a stage's parameters, piece by piece.
class Exchange {
public:
  Exchange(const Job &job, const Recipe &recipe, const Stage &stage, const Parameters &moved)
      : job(job), recipe(recipe), stage(stage), moved(moved) {}

  /// Returns the time that it adds to `windowMicros` of kernels.
  double run(network::Op op, double bytesEach, double windowMicros, StepTraffic &traffic) const {
    TransferCost cost;
    double pieceMicros = 0;
    for (const bool ofExperts : {false, true}) {
      const double parameters = ofExperts ? moved.expert : moved.dense;
      const RankGroup ranks = replicaGroup(job, recipe, ofExperts);
      const double pieces = piecesOf(parameters, ranks.group.ranks);
      const TransferCost piece = ranks.price(op, parameters * bytesEach / pieces);
      cost.add(piece, pieces);
      pieceMicros += piece.micros;
    }
    traffic.add(Parallelism::Data, cost.traffic);
    if (!recipe.overlapsDataParallel)
      return cost.micros;
    // No kernel can run before the first piece of a gather, or after the last of a reduction.
    return pieceMicros + exposedMicros(job.stack, cost.micros - pieceMicros, windowMicros);
  }

private:
  [[nodiscard]] double piecesOf(double parameters, int64_t ranks) const {
    if (recipe.sharding == Sharding::Fsdp)
      return 1 + std::reduce(stage.layers.all.begin(), stage.layers.all.end());
    if (!recipe.overlapsDataParallel)
      return 1;
    return std::max(
        1.0, std::floor(parameters / std::max(bucketParameters, bucketParametersPerRank * ranks)));
  }

  const Job &job;
  const Recipe &recipe;
  const Stage &stage;
  const Parameters &moved;
};

} // namespace

void addResharding(const Job &job, const Recipe &recipe, const Stage &stage,
                   PassCosts &microBatch) {
  const Exchange weights(job, recipe, stage, stage.weights.all);
  const Exchange gradients(job, recipe, stage, stage.weights.trained);
  const double weightBytes = weightBytesOf(recipe);
  auto &[forward, backward, traffic] = microBatch;
  forward.dataCommMicros =
      weights.run(network::Op::AllGather, weightBytes, forward.totalMicros(), traffic);
  // The backward's two collectives share the links, and so the window, in proportion to their
  // bytes.
  const double gradientBytes = gradientBytesOf(recipe);
  const double gathered = weightBytes * stage.weights.all.total();
  const double reduced = gradientBytes * stage.weights.trained.total();
  const double windowPerByte = backward.totalMicros() / (gathered + reduced);
  backward.dataCommMicros =
      weights.run(network::Op::AllGather, weightBytes, windowPerByte * gathered, traffic) +
      gradients.run(network::Op::ReduceScatter, gradientBytes, windowPerByte * reduced, traffic);
  if (const double copied = job.stack.times.reshardingBytes * stage.weights.all.total(); copied > 0)
    backward.rowMicros += rowKernelMicros(job.cluster, copied);
}

UpdateCost priceUpdate(const Job &job, const Recipe &recipe, const Stage &stage,
                       const PassCosts &microBatch) {
  const bool isSharded = recipe.sharding != Sharding::None;
  const Parameters &trained = stage.weights.trained;
  const double updated = isSharded ? shardOf(job, recipe, trained) : trained.total();
  const double offloaded = recipe.optimizerOffload * updated;
  const double cleared = reshardsWeights(recipe) ? updated : trained.total();
  UpdateCost cost;
  cost.time.optimizerMicros =
      rowKernelMicros(job.cluster, ((updated - offloaded) * job.stack.times.optimizerBytes) +
                                       (cleared * gradientBytesOf(recipe))) +
      (offloaded * job.stack.times.offloadNanos / 1e3);
  if (reshardsWeights(recipe))
    return cost;

  // A gradient is complete only in the last micro-batch. With interleaving, the last round of
  // micro-batches finishes one chunk after another, which leaves more to hide under.
  const double window =
      1 + (static_cast<double>(scheduleOf(recipe).group - 1) * (recipe.vpp - 1) / recipe.vpp);
  const Exchange exchange(job, recipe, stage, trained);
  cost.time.dataCommMicros = exchange.run(
      isSharded ? network::Op::ReduceScatter : network::Op::AllReduce, gradientBytesOf(recipe),
      window * microBatch.backward.totalMicros(), cost.traffic);
  if (isSharded)
    cost.time.dataCommMicros +=
        exchange.run(network::Op::AllGather, weightBytesOf(recipe),
                     window * microBatch.forward.totalMicros(), cost.traffic);
  return cost;
}

} // namespace tpo::advisor
