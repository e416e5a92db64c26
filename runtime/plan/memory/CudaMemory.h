// The device memory that the CUDA executor allocates for itself, beyond the plan's arenas. The
// executor takes its sizes from here, so that the compiler can report them without a GPU.
#pragma once

#include "plan/Plan.h"

namespace tpo::plan {

/// What the cuBLAS manual recommends for Hopper and Blackwell.
constexpr int64_t gemmWorkspaceBytes = int64_t{32} << 20;
/// For each lane that sums a gradient down columns.
constexpr int64_t partialFloats = int64_t{2} << 20;

/// On Hopper or Blackwell. cuDNN's share follows the layout that its frontend 1.16 gives the
/// workspace, and leaves out tables of under 1 MiB.
int64_t cudaExecutorBytes(const Plan &plan, int rank);

} // namespace tpo::plan
