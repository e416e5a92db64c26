#pragma once

#include "tpo/tpo.h"

namespace tpo::test {

/// A target for the CPU, forward and backward, that reads and writes all that tpo.h lets it.
int touchEverything(void *context, const tpo_custom_call_t *call);

} // namespace tpo::test
