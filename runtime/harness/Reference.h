// Runs the unsharded graph that a plan carries, op by op in f32. It uses none of the executors'
// kernels, and reads none of the plan's steps.
#pragma once

#include "harness/Backend.h"
#include "harness/Batch.h"
#include "harness/Seeds.h"
#include "harness/Slice.h"

namespace tpo::harness {

/// Throws if the plan carries no graph.
const plan::Graph &referenceOf(const plan::Plan &plan);

/// One matrix for each result. Weights and inputs are first rounded to `dtype`, as the ranks' are.
std::vector<HostMatrix> runReference(Backend &backend, const plan::Graph &graph, plan::DType dtype,
                                     const Seeds &seeds, const Batch &batch);

/// A bound on the device memory that `runReference` holds at once.
struct ReferenceMemory {
  int64_t fixedBytes = 0;
  int64_t bytesPerToken = 0;
};
ReferenceMemory referenceMemory(const plan::Graph &graph);

} // namespace tpo::harness
