#pragma once

#include "harness/Batch.h"
#include "harness/run/Options.h"

namespace tpo::run {

/// The batches that `options` describe. Throws unless `plan` can run them all.
std::vector<harness::Batch> batchesOf(const Options &options, const plan::Plan &plan);

} // namespace tpo::run
