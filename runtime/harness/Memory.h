#pragma once

#include "plan/Plan.h"
#include "tpo/tpo.h"

namespace tpo::harness {

/// Throws unless a session of `plan`, with all its ranks on one device, fits in `freeBytes`. The
/// message names a capacity that would. `isChecked` adds what `Session::check` needs.
void requireMemory(const plan::Plan &plan, tpo_device_t device, bool isChecked, int64_t freeBytes);

} // namespace tpo::harness
