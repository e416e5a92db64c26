#include "ExampleOps.h"

#include "Example.h"

#include "ExampleDialect.cpp.inc"

#define GET_OP_CLASSES
#include "ExampleOps.cpp.inc"

namespace example {

void ExampleDialect::initialize() {
  addOperations<
#define GET_OP_LIST
#include "ExampleOps.cpp.inc"
      >();
}

llvm::LogicalResult SwiGluOp::verify() {
  const int64_t hidden = tpo::getWidth(getInput().getType());
  const int64_t inner = getGate().getType().getDimSize(0);
  if (getGate().getType().getDimSize(1) != hidden)
    return emitOpError("takes rows ")
           << hidden << " wide; make gate and up " << inner << "x" << hidden;
  if (getDown().getType().getShape() != llvm::ArrayRef{hidden, inner})
    return emitOpError("goes from ")
           << inner << " columns back to " << hidden << "; make down " << hidden << "x" << inner;
  return llvm::success();
}

void registerExampleDialect(mlir::DialectRegistry &registry) { registry.insert<ExampleDialect>(); }

} // namespace example
