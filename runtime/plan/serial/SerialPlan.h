// What a plan has to say to NCCL: its serial schedule, and which transfers are whole collectives.
#pragma once

#include "plan/Plan.h"

namespace tpo::plan {

/// The plan with every function's serial variants in the place of its own, and no flowing program.
/// Empty if that changes nothing.
std::optional<Plan> serialPlanOf(const Plan &plan);

/// Whether all of its transfers are whole collectives, with nothing beside them.
bool isSerial(const Variant &variant);

/// The collective that a step is, or that all ranks' copies of a send to every peer make up.
std::optional<Collective> collectiveOf(const Function &function, const Variant &variant,
                                       const Step &step, int tp);

/// What GEMMs leave to NCCL's kernels, each block of which takes an SM. NCCL runs up to this many
/// blocks on H100s with NVLink, and fewer over PCIe.
constexpr int smsOfNccl(bool hasNvLink) { return hasNvLink ? 24 : 8; }

} // namespace tpo::plan
