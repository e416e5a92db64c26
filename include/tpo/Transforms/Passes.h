// The passes on the tpo dialect. Passes.td describes each.
#pragma once

#include "mlir/Pass/Pass.h"

namespace tpo {

/// What the backward pass computes again, so that the forward pass need not save it.
enum class Recompute : uint8_t { None, Selective, Full };

#define GEN_PASS_DECL
#define GEN_PASS_REGISTRATION
#include "lib/Transforms/Passes.h.inc"

} // namespace tpo
