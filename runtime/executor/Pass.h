#pragma once

#include "tpo/tpo.h"

namespace tpo::runtime {

/// The arguments of a launch, a forward or a backward, as tpo.h describes them.
struct Pass {
  const tpo_batch_t &batch;
  const tpo_tensors_t &tensors;
  void *stream = nullptr;
  void *saved = nullptr;
  int64_t savedBytes = 0;
  /// Only a backward has them.
  const tpo_gradients_t *gradients = nullptr;

  [[nodiscard]] bool isBackward() const { return gradients != nullptr; }
};

} // namespace tpo::runtime
