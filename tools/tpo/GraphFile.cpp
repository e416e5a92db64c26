#include "GraphFile.h"

#include "Command.h"
#include "plan/Files.h"

#include "mlir/Parser/Parser.h"

namespace tpo {
namespace {

constexpr int64_t maxGraphBytes = 64 << 20;
constexpr int maxNesting = 256;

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
    if (llvm::StringRef("([{<").contains(text.front()) && ++depth > maxNesting)
      refuse("graph '", path, "' nests brackets more than ", maxNesting, " deep; flatten it");
    if (llvm::StringRef(")]}>").contains(text.front()) && depth > 0)
      --depth;
    text = text.drop_front();
  }
}

} // namespace

mlir::OwningOpRef<mlir::ModuleOp> readGraphFile(const std::string &path,
                                                mlir::MLIRContext &context) {
  const std::string text = plan::readTextFile(path, maxGraphBytes, "graph");
  checkNesting(text, path);
  return mlir::parseSourceString<mlir::ModuleOp>(text, &context, path);
}

} // namespace tpo
