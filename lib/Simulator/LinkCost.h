#pragma once

#include "tpo/Simulator/StepCost.h"

namespace tpo {

StepCost sendCost(const Cluster &cluster, const plan::Binding &binding, const plan::Send &send,
                  plan::Rows rows);

StepCost collectiveCost(const Cluster &cluster, const plan::Binding &binding,
                        const plan::Collective &collective, plan::Rows rows);

/// Microseconds to move `bytes` at a rate in GB/s.
inline double microsToMove(double bytes, double gigabytesPerSecond) {
  return bytes / (gigabytesPerSecond * 1e3);
}

} // namespace tpo
