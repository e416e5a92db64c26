// Token ids and labels come from the user, so every kernel checks them before it indexes anything.
#pragma once

#include "device/Matrix.h"

namespace tpo::runtime::cuda {

__device__ inline bool isBelow(int64_t index, int64_t count) { return index >= 0 && index < count; }

/// Where `id` lies in this rank's part of the vocabulary, or -1.
__device__ inline int localIndex(const Share &vocabulary, int64_t id) {
  const int64_t index = id - vocabulary.local.begin;
  return isBelow(index, vocabulary.local.count) ? static_cast<int>(index) : -1;
}

} // namespace tpo::runtime::cuda
