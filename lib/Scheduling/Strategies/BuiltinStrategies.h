#pragma once

#include "tpo/Conversion/Strategy.h"

namespace tpo {

/// `serial` comes first, and its first cut is the plain one.
std::vector<std::unique_ptr<Strategy>> createBuiltinStrategies();

} // namespace tpo
