// Reads a YAML profile into a struct, through a table of its keys.
#pragma once

#include "tpo/Simulator/YamlTree.h"

#include "llvm/ADT/ArrayRef.h"

#include <functional>

namespace tpo::yaml {

/// Far wider than any real machine: they catch a wrong unit, and keep every time finite.
struct Bounds {
  double least;
  double most;
  bool wholeOnly = false;
};
constexpr Bounds overheadMicros{0, 1e5};
constexpr Bounds rate{1e-3, 1e6};
constexpr Bounds share{1e-3, 1};
constexpr Bounds count{1, 1e7, true};

/// `text` is the node's value, or a piece of its key.
double readNumber(const YamlNode &node, llvm::StringRef text, Bounds bounds);
inline double readNumber(const YamlNode &node, Bounds bounds) {
  return readNumber(node, node.text, bounds);
}
/// The position of the node's value in `names`.
size_t readChoice(const YamlNode &node, llvm::ArrayRef<const char *> names);

const std::vector<YamlNode> &entriesOf(const YamlNode &node);

struct Field {
  llvm::StringRef path;
  std::function<void(const YamlNode &)> read;
  /// In a profile that has no base.
  bool isRequired = true;
};

template <typename Number>
Field number(llvm::StringRef path, Number &target, Bounds bounds, double unit = 1) {
  return {path, [&target, bounds, unit](const YamlNode &node) {
            target = static_cast<Number>(readNumber(node, bounds) * unit);
          }};
}

template <typename Enum>
Field choice(llvm::StringRef path, Enum &target, llvm::ArrayRef<const char *> names) {
  return {path, [&target, names](const YamlNode &node) {
            target = static_cast<Enum>(readChoice(node, names));
          }};
}

Field flag(llvm::StringRef path, bool &target);
/// A key that the caller has read already.
Field readEarlier(llvm::StringRef path);
Field optional(Field field);

/// Reads the keys under `section`, and marks each field that it finds as no longer required.
void readSection(const YamlNode &section, std::vector<Field> &fields);

void checkVersion(const YamlNode &root, int newestVersion);

/// A file that is compiled into the tools.
struct Builtin {
  llvm::StringLiteral name;
  llvm::StringLiteral text;
};

std::vector<std::string> namesOf(llvm::ArrayRef<Builtin> builtins);

/// "one of a, b, c (the closest is b)", for a message about `written`.
std::string listChoices(llvm::StringRef written, llvm::ArrayRef<std::string> names);

} // namespace tpo::yaml
