#pragma once

#include "harness/Batch.h"

namespace tpo::harness {

/// What the compiler expects the fullest rank to take on `device`.
int64_t predictedBytes(const plan::Plan &plan, tpo_device_t device);

/// Throws unless a session of `plan`, with all its ranks on one device, fits in `freeBytes`. The
/// message names a size that would. A GPU holds the plan's whole capacity, and the CPU only what a
/// batch of `tokens` touches. `isChecked` adds what `Session::check` needs.
void requireMemory(const plan::Plan &plan, tpo_device_t device, int64_t tokens, bool isChecked,
                   int64_t freeBytes);

} // namespace tpo::harness
