#include "BuiltinModels.h"
#include "Import/Config/ConfigObject.h"
#include "Import/Config/QuantizationKeys.h"
#include "support/Files.h"
#include "tpo/Import/Spelling.h"

#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/FileSystem.h"
#include "llvm/Support/Path.h"

using llvm::StringRef;

namespace tpo {
namespace {

namespace fs = llvm::sys::fs;
namespace path = llvm::sys::path;

/// Real configs take a few kilobytes.
constexpr int64_t maxConfigBytes = int64_t{4} << 20;

/// A file called config.json is named after its folder.
std::string nameAfterFile(StringRef file) {
  llvm::SmallString<128> absolute(file);
  if (path::filename(file) == "config.json" && !fs::make_absolute(absolute)) {
    path::remove_dots(absolute, /*remove_dot_dot=*/true);
    file = path::parent_path(absolute);
  }
  StringRef name = path::filename(file);
  name.consume_back(".json");
  return !name.empty() && llvm::json::isUTF8(name) ? name.str() : "model";
}

ModelSpec loadFile(StringRef fileOrFolder) {
  llvm::SmallString<128> file(fileOrFolder);
  if (fs::is_directory(file))
    path::append(file, "config.json");
  const std::string text = readTextFile(std::string(file), maxConfigBytes, "config");
  try {
    ModelSpec spec = parseModelSpec(text);
    spec.name = nameAfterFile(file);
    if (path::filename(file) != "config.json")
      return spec;
    path::remove_filename(file);
    path::append(file, "hf_quant_config.json");
    if (fs::exists(file))
      readQuantization(
          ConfigObject::parse(readTextFile(std::string(file), maxConfigBytes, "config")), spec);
    return spec;
  } catch (const Error &error) {
    throw badConfig(file.c_str(), ": ", error.what());
  }
}

} // namespace

ModelSpec loadModelSpec(std::string_view model) {
  if (fs::exists(model))
    return loadFile(model);
  if (std::optional<ModelSpec> spec = findBuiltinModel(model))
    return std::move(*spec);

  const std::string cause =
      concat("there is no file, folder or built-in model called '", model, "'; ");
  const std::vector<std::string> names = listBuiltinModels();
  if (const std::optional<std::string> closest = findClosestName(path::filename(model), names))
    throw badConfig(cause, "did you mean ", *closest, "? Otherwise give a config.json");
  throw badConfig(cause, "give a config.json, or one of ", llvm::join(names, ", "));
}

} // namespace tpo
