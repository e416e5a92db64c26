// Typed access to a command's flags, which remembers those that nobody asked for.
#pragma once

#include "Script.h"

#include "llvm/ADT/ArrayRef.h"
#include "llvm/ADT/StringMap.h"

#include <optional>

namespace tpo::advisor {

constexpr int64_t maxCount = 1 << 24;

/// Names are given without their dashes. The last use of a flag counts, as in Megatron. Every
/// getter marks its flag as modelled, and throws `Error` if its value is wrong or is not known.
class Flags {
public:
  explicit Flags(const Command &command);

  /// For a switch, which YAML may set to false.
  bool isOn(llvm::StringRef name);
  std::optional<int64_t> integer(llvm::StringRef name, int64_t least, int64_t most);
  /// From 0 to 1.
  std::optional<double> share(llvm::StringRef name);
  /// The first of its values, or all of them with spaces between.
  std::optional<std::string> word(llvm::StringRef name);
  std::optional<std::string> words(llvm::StringRef name);
  /// As `word`, and refuses any but these.
  std::optional<std::string> choice(llvm::StringRef name, llvm::ArrayRef<llvm::StringRef> choices);

  [[nodiscard]] bool has(llvm::StringRef name) const { return find(name) != nullptr; }
  /// Whether the flag is there and asking for it will not throw for want of running the script.
  [[nodiscard]] bool isKnown(llvm::StringRef name) const;
  /// The flag's value is not modelled after all. The report adds `instead`, as in "counted as 8".
  void reject(llvm::StringRef name, std::string instead = "");
  /// As in "line 3: --bf16 ...". The flag must be there.
  [[nodiscard]] Error error(llvm::StringRef name, const std::string &complaint) const;

  /// Those that were rejected, or never asked for and may matter.
  [[nodiscard]] std::vector<std::string> listNotModelled() const;
  [[nodiscard]] bool empty() const { return flags.empty(); }

private:
  struct Flag {
    std::string name;
    std::vector<std::string> values;
    int64_t line = 0;
    bool isUncertain = false;
    bool isAskedFor = false;
    std::optional<std::string> rejection;

    [[nodiscard]] std::string spell() const;
  };

  void add(Flag flag);
  [[nodiscard]] const Flag *find(llvm::StringRef name) const;
  const Flag *use(llvm::StringRef name);

  std::vector<Flag> flags;
  llvm::StringMap<size_t> indices;
};

/// Whether a flag that is not modelled has no bearing on a step's time or memory.
bool isHarmless(llvm::StringRef name);

} // namespace tpo::advisor
