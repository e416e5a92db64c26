#pragma once

#include "plan/Plan.h"

namespace tpo::plan {

/// A last call that does nothing but multiply a temporary into an output, both in token order, with
/// any element-wise functions of the product. It can run on any choice of the batch's rows. These
/// are indices into the plan's tensors.
struct Head {
  int input = 0;
  int logits = 0;
};

/// A training plan has none.
std::optional<Head> findHead(const Plan &plan);

} // namespace tpo::plan
