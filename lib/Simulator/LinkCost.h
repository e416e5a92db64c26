#pragma once

#include "tpo/Network/Units.h"
#include "tpo/Simulator/StepCost.h"

namespace tpo {

using network::microsToMove;

StepCost sendCost(const Cluster &cluster, const plan::Binding &binding, const plan::Send &send,
                  plan::Rows rows);

StepCost collectiveCost(const Cluster &cluster, const plan::Binding &binding,
                        const plan::Collective &collective, plan::Rows rows);

/// Changes the costs of the variant's steps to NCCL's, which runs a serial schedule in any group,
/// and all others in one that has no peer memory.
void repriceForNccl(const Cluster &cluster, const plan::Binding &binding,
                    std::span<StepCost> costs);

} // namespace tpo
