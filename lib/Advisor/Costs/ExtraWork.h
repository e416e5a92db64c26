// The work of a model's features that have no ops.
#pragma once

#include "tpo/Advisor/LayerWork.h"

namespace tpo::advisor {

/// `works` is that of the layer after `dropFeaturesWithoutOps`, on one of `tp` ranks.
void addWorkWithoutOps(const ModelSpec &spec, const LayerSpec &layer, int64_t tp,
                       std::vector<LayerOp> &works);

} // namespace tpo::advisor
