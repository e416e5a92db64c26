#pragma once

#include "DecoderConfig.h"

#include "mlir/IR/BuiltinOps.h"

namespace tpo {

/// Adds `@main`, from `hidden_states` through every layer of `config` to `output`.
void buildDecoderGraph(mlir::ModuleOp module, const DecoderConfig &config, mlir::Type elementType);

} // namespace tpo
