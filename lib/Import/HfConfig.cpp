#include "tpo/Import/HfConfig.h"

#include "ConfigObject.h"
#include "DecoderGraph.h"
#include "plan/Files.h"

#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "llvm/Support/FileSystem.h"
#include "llvm/Support/Path.h"

using namespace mlir;

namespace tpo {
namespace {

namespace fs = llvm::sys::fs;
namespace path = llvm::sys::path;

/// Real configs take a few kilobytes.
constexpr int64_t maxConfigBytes = int64_t{4} << 20;

struct Model {
  std::string name;
  DecoderConfig config;
};

/// A file called config.json is named after its folder.
std::string nameAfterFile(StringRef file) {
  SmallString<128> absolute(file);
  if (path::filename(file) == "config.json" && !fs::make_absolute(absolute)) {
    path::remove_dots(absolute, /*remove_dot_dot=*/true);
    file = path::parent_path(absolute);
  }
  StringRef name = path::filename(file);
  name.consume_back(".json");
  return !name.empty() && llvm::json::isUTF8(name) ? name.str() : "model";
}

Model loadFile(StringRef fileOrFolder) {
  SmallString<128> file(fileOrFolder);
  if (fs::is_directory(file))
    path::append(file, "config.json");
  const std::string text = plan::readTextFile(std::string(file), maxConfigBytes, "config");
  try {
    return {nameAfterFile(file), parseDecoderConfig(text)};
  } catch (const Error &error) {
    throw badConfig(file.c_str(), ": ", error.what());
  }
}

Model loadModel(StringRef model) {
  if (fs::exists(model))
    return loadFile(model);
  if (const std::optional<std::string> text = findBuiltinConfig(model))
    return {model.lower(), parseDecoderConfig(*text)};
  throw badConfig("there is no file, folder or built-in model called '", model.str(),
                  "'; give a config.json, or one of ", listBuiltinModels());
}

void keepFirstLayers(DecoderConfig &config, int64_t layers) {
  if (layers < 1 || layers > std::ssize(config.windows))
    throw badConfig("cannot take ", layers, " of the model's ", config.windows.size(),
                    " layers; use 1 to ", config.windows.size());
  config.windows.resize(layers);
}

Type getElementType(const std::string &dtype, const DecoderConfig &config, MLIRContext *context) {
  if (dtype == "f16" || (dtype.empty() && config.isFloat16))
    return Float16Type::get(context);
  if (dtype == "bf16" || dtype.empty())
    return BFloat16Type::get(context);
  if (dtype == "f32")
    return Float32Type::get(context);
  throw badConfig("unknown dtype '", dtype, "'; use bf16, f16 or f32");
}

} // namespace

OwningOpRef<ModuleOp> importModel(StringRef model, const ImportOptions &options,
                                  MLIRContext *context) {
  const Location loc = UnknownLoc::get(context);
  Model loaded;
  Type elementType;
  try {
    loaded = loadModel(model);
    if (options.layers)
      keepFirstLayers(loaded.config, *options.layers);
    elementType = getElementType(options.dtype, loaded.config, context);
  } catch (const Error &error) {
    emitError(loc, error.what());
    return nullptr;
  }

  context->loadDialect<TpoDialect, func::FuncDialect>();
  OwningOpRef<ModuleOp> module = ModuleOp::create(loc);
  module.get()->setAttr(TpoDialect::modelAttrName, StringAttr::get(context, loaded.name));
  buildDecoderGraph(*module, loaded.config, elementType);
  return module;
}

} // namespace tpo
