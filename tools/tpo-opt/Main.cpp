// Runs any of the compiler's passes on an .mlir file.
#include "tpo/Driver/OptMain.h"

int main(int argc, char **argv) {
  mlir::DialectRegistry registry;
  return tpo::runOptTool(argc, argv, registry);
}
