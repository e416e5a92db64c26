// Random unsharded graphs, as the MLIR text that a user would write. Call inside a property.
#pragma once

#include <string>

namespace tpo::property {

/// One or two decoder layers with random widths and features, whose heads `tp` ranks can split.
std::string drawDecoder(int tp);

/// Any ops on any earlier values, with one or two inputs and up to four outputs.
std::string drawDag(int tp);

} // namespace tpo::property
