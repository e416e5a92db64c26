#pragma once

#include "llvm/ADT/StringRef.h"

namespace tpo {

/// Whether `written` is likely meant as the config key `key`: it differs in case, separators, a
/// usual abbreviation or a slip of the finger.
bool isMisspellingOf(llvm::StringRef written, llvm::StringRef key);

} // namespace tpo
