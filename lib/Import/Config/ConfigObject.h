// Typed access to a JSON object, with errors that name the key.
#pragma once

#include "support/Error.h"

#include "llvm/Support/JSON.h"

#include <limits>

namespace tpo {

constexpr int64_t maxConfigLayers = 1024;
constexpr int64_t maxConfigWidth = int64_t{1} << 20;
constexpr int64_t maxConfigExperts = 1 << 12;
constexpr int64_t maxConfigCount = std::numeric_limits<int32_t>::max();

template <typename... Pieces>
Error badConfig(const Pieces &...pieces) {
  return Error(ErrorKind::InvalidArgument, pieces...);
}

/// Every getter treats null as absent, and throws `Error` on a value of the wrong type or range.
class ConfigObject {
public:
  /// Throws `Error` unless `text` is one JSON object of a sane depth.
  static ConfigObject parse(llvm::StringRef text);

  /// Adds those keys of the JSON object `defaults` that this one lacks. A null stays.
  void addDefaults(llvm::StringRef defaults);
  /// Of several names for one key, the first that is there, or else the last.
  [[nodiscard]] llvm::StringRef pickKey(llvm::ArrayRef<llvm::StringRef> names) const;

  [[nodiscard]] bool has(llvm::StringRef key) const { return find(key) != nullptr; }
  /// Those for which `has` is true, sorted.
  [[nodiscard]] std::vector<std::string> keys() const;

  [[nodiscard]] std::optional<int64_t> integer(llvm::StringRef key, int64_t least,
                                               int64_t most) const;
  /// From 1 to `most`, and not absent.
  [[nodiscard]] int64_t requiredSize(llvm::StringRef key, int64_t most) const;
  [[nodiscard]] std::optional<double> positiveNumber(llvm::StringRef key) const;
  /// 0 if absent.
  [[nodiscard]] double probability(llvm::StringRef key) const;
  [[nodiscard]] std::optional<bool> boolean(llvm::StringRef key) const;
  [[nodiscard]] std::optional<std::string> string(llvm::StringRef key) const;
  [[nodiscard]] std::optional<std::vector<std::string>> strings(llvm::StringRef key) const;
  [[nodiscard]] std::optional<std::vector<int64_t>> integers(llvm::StringRef key) const;
  [[nodiscard]] std::optional<ConfigObject> child(llvm::StringRef key) const;

  /// As in `"rope_parameters.rope_type" is "yarn"`. The key must be there.
  [[nodiscard]] std::string describe(llvm::StringRef key) const;

  /// As in `clipping ("clip_qkv" is 8)`.
  [[nodiscard]] std::string describeFeature(llvm::StringRef feature, llvm::StringRef key) const {
    return concat(feature.str(), " (", describe(key), ')');
  }

private:
  ConfigObject(llvm::json::Object object, std::string prefix)
      : object(std::move(object)), prefix(std::move(prefix)) {}

  [[nodiscard]] const llvm::json::Value *find(llvm::StringRef key) const;

  llvm::json::Object object;
  /// The keys that lead here, each followed by a dot.
  std::string prefix;
};

/// For a key that would change the model's size or cost in a way that tpo does not know.
inline Error unknownFeature(const ConfigObject &json, llvm::StringRef key, const char *feature) {
  return badConfig(feature, " is not supported: ", json.describe(key), "; use a model without it");
}

} // namespace tpo
