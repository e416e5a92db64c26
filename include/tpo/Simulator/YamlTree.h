#pragma once

#include "support/Error.h"

#include "llvm/ADT/StringRef.h"

#include <string>
#include <vector>

namespace tpo {

constexpr int64_t maxProfileBytes = 1 << 20;

/// A YAML value that can be read in any order, which LLVM's streaming nodes cannot.
struct YamlNode {
  enum class Kind { Empty, Scalar, Sequence, Mapping };

  Kind kind = Kind::Empty;
  /// Its key in the parent mapping, and the keys from the root to it, joined by dots.
  std::string key;
  std::string path;
  unsigned line = 1;
  std::string text;
  std::vector<YamlNode> children;

  [[nodiscard]] const YamlNode *find(llvm::StringRef childKey) const;

  template <typename... Pieces>
  [[noreturn]] void fail(const Pieces &...pieces) const {
    throw Error(ErrorKind::InvalidArgument, "line ", line, ": ", pieces...);
  }
};

/// Throws `Error` for bad syntax, repeated keys, aliases, several documents or deep nesting.
YamlNode parseYaml(llvm::StringRef text);

} // namespace tpo
