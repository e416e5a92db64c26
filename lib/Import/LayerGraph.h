#pragma once

#include "ModuleBuilder.h"

namespace tpo {

/// Builds one decoder layer on `input`, and returns its output.
mlir::Value buildLayer(ModuleBuilder &ops, const LayerSpec &layer, mlir::Value input,
                       mlir::Value sequences);

} // namespace tpo
