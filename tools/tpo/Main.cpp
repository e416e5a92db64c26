#include "Command.h"

int main(int argc, char **argv) {
  try {
    if (!tpo::parseCommandLine(argc, argv, "Overlaps tensor-parallel communication with compute",
                               "tpo --help, or tpo COMMAND --help"))
      return 1;
    if (tpo::compileCommand)
      tpo::runCompile();
    else if (tpo::simulateCommand)
      tpo::runSimulate();
    else if (tpo::calibrateCommand)
      tpo::runCalibrate();
    else if (tpo::networkCommand)
      tpo::runNetwork();
    else if (tpo::adviseCommand)
      tpo::runAdvise();
    else if (tpo::searchCommand)
      tpo::runSearch();
    else if (tpo::operatorCommand)
      tpo::runOperator();
    else
      tpo::refuse(
          "no command was given; use advise, search, operator, compile, simulate, calibrate "
          "or network, or see tpo --help");
    return 0;
  } catch (const std::exception &error) {
    llvm::errs() << "error: " << error.what() << "\n";
    return 1;
  }
}
