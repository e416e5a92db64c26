// What a group of GEMM steps costs when it runs as one persistent kernel.
#pragma once

#include "plan/fusion/Fusion.h"
#include "tpo/Simulator/StepCost.h"

#include <optional>
#include <span>
#include <string>

namespace tpo {

/// Why the fused kernel cannot run `gemm` on the binding's rank, as a clause for a message.
std::optional<std::string> whyNotFusable(const Cluster &cluster, const plan::Binding &binding,
                                         const plan::Gemm &gemm);

/// The fused kernel with all its rows ready, on all SMs.
double fusedGemmMicros(const Cluster &cluster, int64_t rows, int64_t columns, int64_t depth);

/// Deals the kernel's time out to the group's members in `costs`, which has an entry for each step
/// of the variant. Leaves those of a group with no rows as they are.
void priceGroup(const Cluster &cluster, const plan::Binding &binding, const plan::FusedGroup &group,
                std::span<StepCost> costs);

} // namespace tpo
