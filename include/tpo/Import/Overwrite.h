#pragma once

#include "llvm/ADT/StringRef.h"

namespace tpo {

/// Throws `Error` if writing `output`, which `flag` names, would replace an input: a file, the
/// config.json in a folder, or for "-" the file behind standard input.
void refuseOverwrite(llvm::StringRef flag, llvm::StringRef output, llvm::StringRef input);

} // namespace tpo
