#include "tpo/Import/GraphFile.h"

#include "Tpo/TpoDialect.h"
#include "support/Error.h"
#include "support/Files.h"

#include "mlir/Bytecode/BytecodeReader.h"
#include "mlir/Parser/Parser.h"
#include "llvm/Support/JSON.h"
#include "llvm/Support/Path.h"

namespace tpo {
namespace {

constexpr int64_t maxGraphBytes = 64 << 20;
constexpr int maxBracketDepth = 256;

/// MLIR's parser recurses for each bracket, and has no limit of its own.
void checkNesting(llvm::StringRef text, const std::string &path) {
  int depth = 0;
  while (!text.empty()) {
    if (text.consume_front("->"))
      continue;
    if (text.consume_front("//")) {
      text = text.split('\n').second;
      continue;
    }
    if (llvm::StringRef("([{<").contains(text.front()) && ++depth > maxBracketDepth)
      throw Error(ErrorKind::InvalidArgument, "graph '", path, "' nests brackets more than ",
                  maxBracketDepth, " deep; flatten it");
    if (llvm::StringRef(")]}>").contains(text.front()) && depth > 0)
      --depth;
    text = text.drop_front();
  }
}

} // namespace

std::unique_ptr<llvm::MemoryBuffer> readGraphFile(const std::string &path) {
  const bool isStdin = path == "-";
  const std::string name = isStdin ? "<stdin>" : path;
  const std::string text = readTextFile(isStdin ? "/dev/stdin" : path, maxGraphBytes, "graph");
  if (llvm::StringRef(text).trim().empty())
    throw Error(ErrorKind::InvalidArgument, name,
                ": the input is empty; check the command that wrote it");
  if (!mlir::isBytecode(llvm::MemoryBufferRef(text, name)))
    checkNesting(text, name);
  return llvm::MemoryBuffer::getMemBufferCopy(text, name);
}

mlir::OwningOpRef<mlir::ModuleOp> importGraph(const std::string &path, mlir::MLIRContext *context) {
  auto module =
      mlir::parseSourceString<mlir::ModuleOp>(readGraphFile(path)->getBuffer(), context, path);
  const llvm::StringRef stem = llvm::sys::path::stem(path);
  if (module && !module.get()->hasAttr(TpoDialect::modelAttrName) && !stem.empty() &&
      llvm::json::isUTF8(stem))
    module.get()->setAttr(TpoDialect::modelAttrName, mlir::StringAttr::get(context, stem));
  return module;
}

} // namespace tpo
