#pragma once

#include "harness/Targets.h"
#include "kernels/custom_call/CustomCall.h"

namespace tpo::harness {

/// Calls the target's forward or backward function for the CPU, once, on the whole batch.
void runCustomCall(const kernels::CustomCall &kernel, const kernels::ReferenceCall &reference,
                   const Targets &targets, bool differentiates);

} // namespace tpo::harness
