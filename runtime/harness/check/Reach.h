#pragma once

#include "harness/Batch.h"
#include "harness/backend/Backend.h"

namespace tpo::harness {

/// The bytes of an arena that a batch's steps may use, in order and without overlaps. Far below the
/// plan's capacity, that is a small part of it.
std::vector<plan::Range> reachOf(const plan::Plan &plan, plan::Arena arena, const Batch &batch);

/// Fills those bytes with NaN, so that reading what no step wrote shows in the results.
void poison(Backend &backend, const plan::Plan &plan, plan::Arena arena, const Batch &batch,
            void *data);

} // namespace tpo::harness
