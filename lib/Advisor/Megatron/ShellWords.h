// Cuts pasted text into words as a shell would, and expands nothing.
#pragma once

#include "plan/Error.h"

#include "llvm/ADT/StringRef.h"

#include <vector>

namespace tpo::advisor {

struct Word {
  /// Without its quotes. `NAME=(` and `)` are words of their own.
  std::string text;
  int64_t line = 0;
  /// It follows a line break that is not escaped, or a semicolon.
  bool startsStatement = false;
  /// Whether it takes effect depends on a branch that only running the script would decide.
  bool isUncertain = false;

  [[nodiscard]] bool isFlag() const { return text.size() > 2 && text.starts_with("--"); }
};

template <typename... Pieces>
Error errorAtLine(int64_t line, const Pieces &...pieces) {
  return Error(ErrorKind::InvalidArgument, "line ", line, ": ", pieces...);
}

/// The length of the `${...}` or `$(...)` that `text` starts with; 0 if none closes on its line.
size_t measureSubstitution(llvm::StringRef text);

/// Drops comments, and the brackets and commas of a list of strings. Throws `Error`.
std::vector<Word> splitWords(llvm::StringRef text);

} // namespace tpo::advisor
