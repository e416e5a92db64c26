#include "tpo/Import/Overwrite.h"

#include "support/Error.h"

#include "llvm/Support/FileSystem.h"
#include "llvm/Support/Path.h"

namespace tpo {

void refuseOverwrite(llvm::StringRef flag, llvm::StringRef output, llvm::StringRef input) {
  namespace fs = llvm::sys::fs;
  llvm::SmallString<128> file(input == "-" ? "/dev/stdin" : input);
  if (fs::is_directory(file))
    llvm::sys::path::append(file, "config.json");
  if (fs::is_regular_file(file) && fs::equivalent(output, file))
    throw Error(ErrorKind::InvalidArgument, flag.str(), " would overwrite the input '",
                file.c_str(), "'; choose another path");
}

} // namespace tpo
