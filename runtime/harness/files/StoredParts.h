// The ways in which a checkpoint may store a parameter.
#pragma once

#include "harness/Model.h"

namespace tpo::harness {

/// One tensor of a checkpoint. Where a parameter has several, each holds as many of its rows.
struct StoredPart {
  std::string name;
  std::vector<int64_t> shape;
};
using StoredParts = std::vector<StoredPart>;

/// The first is how transformers holds it in memory. A layer's experts are then one tensor, but it
/// saves a tensor for each of their matrices, under names that depend on the family.
std::vector<StoredParts> waysToStore(const Parameter &parameter);

} // namespace tpo::harness
