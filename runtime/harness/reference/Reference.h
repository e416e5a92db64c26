// Runs the unsharded graph that a plan carries, op by op in f32, and differentiates it in reverse
// mode. It uses none of the executors' kernels, and reads none of the plan's steps.
#pragma once

#include "harness/Slice.h"
#include "harness/Values.h"
#include "harness/reference/Operators.h"

namespace tpo::harness {

/// One matrix for each of `resultTensorsOf(plan)`, then for each of `trainedParametersOf(plan)`.
/// Weights and inputs are first rounded to the plan's type, as the ranks' are. Throws if the plan
/// carries no graph.
std::vector<HostMatrix> runReference(Backend &backend, const plan::Plan &plan, const Values &values,
                                     const Batch &batch,
                                     std::optional<Rounding> rounding = std::nullopt,
                                     const Targets &targets = {});

/// A bound on the device memory that `runReference` holds at once.
struct ReferenceMemory {
  int64_t fixedBytes = 0;
  int64_t bytesPerToken = 0;
};
ReferenceMemory referenceMemory(const plan::Plan &plan);

} // namespace tpo::harness
