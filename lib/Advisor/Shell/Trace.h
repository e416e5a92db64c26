// Finds the commands that a bash script may run, without running it. docs/megatron.md lists the
// part of the language that is followed; whatever else could set a value makes that value unknown.
#pragma once

#include "support/Error.h"

#include "llvm/ADT/StringRef.h"

#include <map>
#include <vector>

namespace tpo::shell {

struct Argument {
  enum class Kind : uint8_t {
    Known,
    /// Known text around something unknown, such as $ROOT/data.
    Partial,
    /// Variables that the script never sets, or its own arguments.
    Unset,
    /// It could be any number of any words.
    Opaque
  };

  /// What is unknown is spelled as in the script.
  std::string text;
  Kind kind = Kind::Known;
  /// What may have set it, where the text does not show that: "source env.sh on line 3".
  std::string setter;

  auto operator<=>(const Argument &) const = default;
};

struct Command {
  int64_t line = 0;
  std::vector<Argument> words;
  /// What the script exports to it.
  std::map<std::string, Argument> environment;

  auto operator<=>(const Command &) const = default;
};

struct Trace {
  /// On every path through the script, in the order met. Builtins and functions are left out.
  std::vector<Command> commands;
  /// For each way that the script can end, the words of the variables that nothing has read.
  std::vector<Command> leftovers;
  /// Whether it took a default or a branch because a variable or an argument was not given.
  bool assumesBareStart = false;
  /// Whether it used $1 or the like with no default, and had no such argument.
  bool lacksArguments = false;
};

/// What `-z`, `-n`, `$#` and `"$@"` find where the script itself has set nothing.
enum class Start : uint8_t { Bare, Unknown };

/// `given` holds any NAME=VALUE for the environment, and then the arguments, quoted as in a shell.
/// Throws `Error` for bad syntax, or for a script that takes too long to follow.
Trace traceScript(llvm::StringRef text, Start start, llvm::StringRef given);

template <typename... Pieces>
Error errorAtLine(int64_t line, const Pieces &...pieces) {
  return Error(ErrorKind::InvalidArgument, "line ", line, ": ", pieces...);
}

/// What a script's #SBATCH lines ask for, in digits. Each is empty if they do not say.
struct SlurmHeader {
  std::string nodes;
  std::string gpusPerNode;
};

SlurmHeader findSlurmHeader(llvm::StringRef text);

} // namespace tpo::shell
