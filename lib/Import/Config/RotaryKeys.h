#pragma once

#include "ConfigObject.h"
#include "tpo/Import/ModelSpec.h"

namespace tpo {

/// Both need `spec.maxPositions`, and add what the runtime lacks to `spec.otherFeatures`.
RotarySpec readRotary(const ConfigObject &json, ModelSpec &spec);
/// For the layers with a window, in a family that turns them differently.
RotarySpec readWindowRotary(const ConfigObject &json, ModelSpec &spec,
                            llvm::StringRef baseKey = "rope_local_base_freq");

/// For each layer, whether it has rotary embedding, in the families where some have none.
std::vector<bool> readRotatingLayers(const ConfigObject &json, const ModelSpec &spec);

} // namespace tpo
