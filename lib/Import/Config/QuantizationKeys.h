// How the libraries that quantize checkpoints describe them.
#pragma once

#include "ConfigObject.h"
#include "tpo/Import/ModelSpec.h"

namespace tpo {

/// Reads a config's keys, or those of the hf_quant_config.json that NVIDIA's ModelOpt saves beside
/// it. The spec must have its layers.
void readQuantization(const ConfigObject &json, ModelSpec &spec);

} // namespace tpo
