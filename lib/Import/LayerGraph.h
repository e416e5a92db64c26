#pragma once

#include "ModuleBuilder.h"

namespace tpo {

/// What a layer's router shares with the rest of the model.
struct RouterValues {
  /// Unless it is given, the router chooses it.
  mlir::Value routing;
  mlir::Value logits;
};

/// Builds one decoder layer on `input`, and returns its output. Without `router`, any experts get
/// the ops that the advisor prices.
mlir::Value buildLayer(ModuleBuilder &ops, const LayerSpec &layer, mlir::Value input,
                       mlir::Value sequences, RouterValues *router);

} // namespace tpo
