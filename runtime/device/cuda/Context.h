#pragma once

#include "device/Arguments.h"
#include "device/SharedResources.h"
#include "device/cuda/Queue.h"
#include "device/cuda/Sequences.h"
#include "device/cuda/Workspace.h"
#include "plan/memory/CudaMemory.h"

namespace tpo::runtime::cuda {

/// What a GPU gives to a kernel. A kernel makes all that it needs, and loads its code, when it is
/// prepared: doing either at a launch could block behind a lane that waits.
struct Context {
  explicit Context(const plan::Plan &plan)
      : dtype(plan.dtype), maxTokens(plan.maxTokens), isDeterministic(plan.isDeterministic),
        gemmChoices(plan.gemmChoices) {}

  /// Has each pass upload its sequences.
  const Sequences &needSequences() { return sequences ? *sequences : sequences.emplace(maxTokens); }
  /// `plan::partialFloats` for the lane alone. ColumnSums.h says what they are for.
  float *needPartials() {
    partials[lane].reserve(plan::partialFloats * int64_t{sizeof(float)});
    return partials[lane].data<float>();
  }

  plan::DType dtype;
  int64_t maxTokens;
  bool isDeterministic;
  std::vector<plan::GemmChoice> gemmChoices;
  SharedResources shared;
  /// A kernel clears this if its launches depend on the host's copy of the sequences.
  bool canReplay = true;

  /// Of the kernel being prepared.
  int lane = plan::computeLane;
  /// Of the kernel being launched.
  Queue queue;
  /// The SMs that a GEMM of the library's should plan for, or 0 for all.
  int gemmSms = 0;
  /// The caller's last kernel may write weights, so a pass's first kernel must not read them early.
  bool areWeightsSettled = false;

  std::optional<Sequences> sequences;
  std::array<Workspace, plan::maxLanes> partials;
};

/// Finds the kernel's CUDA code by its name. kernels/ defines it.
Launcher prepareKernel(Context &context, const Arguments &shapes);

} // namespace tpo::runtime::cuda
