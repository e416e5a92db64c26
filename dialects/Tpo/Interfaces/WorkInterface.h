#pragma once

#include "Tpo/Interfaces/OpWork.h"

#include "mlir/IR/OpDefinition.h"

#include "Tpo/WorkInterface.h.inc"

namespace tpo {

/// Gives the interface to the ops of a decoder layer. The dialect must be loaded.
void attachWorkInterface(mlir::MLIRContext &context);

} // namespace tpo
