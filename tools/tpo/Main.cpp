#include "Command.h"

#include "llvm/ADT/StringExtras.h"

namespace cl = llvm::cl;

static bool parseCommandLine(int argc, char **argv) {
  cl::SetVersionPrinter([](llvm::raw_ostream &out) { out << "tpo " TPO_VERSION "\n"; });
  cl::HideUnrelatedOptions(llvm::ArrayRef<const cl::OptionCategory *>());

  std::string complaint;
  llvm::raw_string_ostream stream(complaint);
  if (cl::ParseCommandLineOptions(argc, argv, "Overlaps tensor-parallel communication with compute",
                                  &stream))
    return true;
  // The library prints what is wrong with an option's value itself, and hands over the rest.
  if (!llvm::StringRef(complaint).trim().empty()) {
    const llvm::StringRef line = llvm::StringRef(complaint).split('\n').first;
    tpo::refuse(line.split(": ").second.split("  Try").first.rtrim(".!").str(),
                "; see tpo --help, or tpo COMMAND --help");
  }
  return false;
}

int main(int argc, char **argv) {
  try {
    if (!parseCommandLine(argc, argv))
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
