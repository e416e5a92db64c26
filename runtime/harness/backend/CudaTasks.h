#pragma once

#include "harness/backend/Tasks.h"

#include <cuda_runtime_api.h>

namespace tpo::harness {

/// Enqueues `task(index)` for every index below `count`, a GPU thread for each.
cudaError_t launchTask(int64_t count, const Task &task, cudaStream_t stream);

} // namespace tpo::harness
