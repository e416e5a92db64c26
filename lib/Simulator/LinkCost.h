#pragma once

#include "tpo/Network/Units.h"
#include "tpo/Simulator/StepCost.h"

namespace tpo {

using network::microsToMove;

StepCost sendCost(const Cluster &cluster, const plan::Binding &binding, const plan::Send &send,
                  plan::Rows rows);

StepCost collectiveCost(const Cluster &cluster, const plan::Binding &binding,
                        const plan::Collective &collective, plan::Rows rows);

} // namespace tpo
