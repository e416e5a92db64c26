// The passes on the tpo dialect. Passes.td describes each.
#pragma once

#include "tpo/Transforms/RecomputeKind.h"

#include "mlir/Pass/Pass.h"

namespace tpo {

#define GEN_PASS_DECL
#define GEN_PASS_REGISTRATION
#include "lib/Transforms/Passes.h.inc"

} // namespace tpo
