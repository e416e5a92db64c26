#pragma once

#include "Flags.h"
#include "tpo/Import/ModelSpec.h"

namespace tpo::advisor {

/// Empty if the flags lack the depth, the width or the head count. Adds what it has to assume to
/// `assumptions`.
std::optional<ModelSpec> readModel(Flags &flags, std::vector<std::string> &assumptions);

/// Accounts for the flags of a model that is known from elsewhere, and rejects those that
/// contradict it.
void compareModel(Flags &flags, const ModelSpec &model);

} // namespace tpo::advisor
