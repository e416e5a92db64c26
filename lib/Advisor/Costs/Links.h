// Where each kind of parallelism lies on a job's links, and what its transfers cost there.
#pragma once

#include "tpo/Advisor/Estimate.h"

namespace tpo::advisor {

struct TransferCost {
  double micros = 0;
  network::Traffic traffic;

  void add(const TransferCost &other, double times = 1);
};

/// Ranks at equal distances, of which the job has many groups side by side.
class RankGroup {
public:
  RankGroup(const Job &job, int64_t ranks, int64_t stride);

  /// By the network model, at the speed that the job's stack reaches. `bytes` counts as nccl-tests
  /// does.
  [[nodiscard]] TransferCost price(network::Op op, double bytes,
                                   const network::Routing &routing = {}) const;

  network::Group group;

private:
  const Job &job;
};

RankGroup tensorGroup(const Job &job, int64_t tp);
RankGroup contextGroup(const Job &job, const Recipe &recipe);
RankGroup expertGroup(const Job &job, const Recipe &recipe);
RankGroup pipelineGroup(const Job &job, const Recipe &recipe);
/// The ranks that hold copies of one rank's experts, or of its other weights.
RankGroup replicaGroup(const Job &job, const Recipe &recipe, bool ofExperts);

/// How much the kernels are delayed by communication that runs beside `windowMicros` of them.
double exposedMicros(const Stack &stack, double commMicros, double windowMicros);

} // namespace tpo::advisor
