// The two small languages in which Megatron repeats layers.
#pragma once

#include "llvm/ADT/StringRef.h"

#include <optional>
#include <string>

namespace tpo::advisor {

/// Writes out a Python list of digits, such as "([0]*3+[1]*58)", as "000111...", and a pipeline
/// layout, such as "Et*2|(tt|)*2,L", as "Ett|tt|tt|L". Empty if the text is neither, or too long.
std::optional<std::string> expandPattern(llvm::StringRef text);

} // namespace tpo::advisor
