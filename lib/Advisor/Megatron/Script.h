// Finds the words that a launch script would pass, without running it.
#pragma once

#include "ShellWords.h"

namespace tpo::advisor {

struct Command {
  std::vector<Word> words;
  /// Where flags may hide: a file that it sources, or a list of arguments that it never sets.
  std::vector<std::string> unread;
};

/// Follows assignments, arrays, `${NAME:-default}` and an `if` that compares two known words. What
/// it cannot know keeps its `$`. Variables that hold flags count as passed if no command uses any
/// of them. Throws `Error`.
Command readScript(llvm::StringRef text);

} // namespace tpo::advisor
