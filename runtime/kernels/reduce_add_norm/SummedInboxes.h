#pragma once

#include "plan/Plan.h"

namespace tpo::kernels {

/// By buffer: whether it is an inbox that NCCL may fill with the sum of all ranks' rows, in its
/// first slot. Its readers must want nothing but that sum. None may in a deterministic plan.
std::vector<bool> findSummedInboxes(const plan::Plan &plan, const plan::Function &function,
                                    const plan::Variant &variant);

} // namespace tpo::kernels
