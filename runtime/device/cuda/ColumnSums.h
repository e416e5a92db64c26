// A vector's gradient is a sum over rows. Thread blocks each sum some rows into a partial, and a
// second kernel adds the partials in a fixed order, so that reruns give the same bits.
#pragma once

#include "device/cuda/Queue.h"
#include "plan/memory/CudaMemory.h"

namespace tpo::runtime::cuda {

struct ColumnSum {
  /// Dense, `count` rows.
  const float *partials = nullptr;
  int64_t count = 0;
  /// What the sum is added to. Null for none.
  float *gradient = nullptr;
};

constexpr int mostColumnSums = 3;

/// The sums have one width. Those that share a gradient add to it in turn.
void launchColumnSums(std::span<const ColumnSum> sums, int64_t columns, Queue queue);
void loadColumnSumKernel();

/// See `Kernels::sumFloats`.
void launchSumFloats(std::span<const float *const> addends, float *output, int64_t count,
                     Queue queue);
void loadSumFloatsKernel();

} // namespace tpo::runtime::cuda
