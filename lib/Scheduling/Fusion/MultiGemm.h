// Runs all of a variant's GEMMs as one persistent multi-GEMM kernel; see `plan::Gemm`. In a
// flow, there is one for each run of GEMMs between attentions.
#pragma once

#include "Scheduling/Lanes/Lanes.h"

namespace tpo {

/// Whether a variant, as `assignLanes` takes it, has only GEMMs that one kernel can stand for, and
/// row kernels that fit beside it. Their widths are not looked at.
bool canFormMultiGemm(const plan::Variant &variant);

/// `assignLanes` for such a variant.
LaneAssignment formMultiGemm(const CostModel &model, const plan::Variant &variant);

} // namespace tpo
