#include "Example.h"
#include "tpo/Driver/OptMain.h"

int main(int argc, char **argv) {
  mlir::DialectRegistry registry;
  example::registerExampleDialect(registry);
  example::registerLowerSwiGluPass();
  llvm::ExitOnError("error: ")(example::registerEdgesStrategy());
  return tpo::runOptTool(argc, argv, registry);
}
